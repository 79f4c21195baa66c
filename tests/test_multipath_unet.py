import numpy as np
import pytest
import torch
from monai.losses import DeepSupervisionLoss, DiceCELoss
from monai.visualize import GradCAM
from torch import nn

from monai_multipath.inference import pathway_maps
from monai_multipath.inference.torch_backend import fold_norms
from monai_multipath.networks import MultiPathUNet, place_pathways
from monai_multipath.networks.blocks import CrissCrossAttention, Layers


def small(**options):
    torch.manual_seed(0)
    return MultiPathUNet(2, 1, 2, "small", **options)


def record(modules):
    seen = {}
    for name, module in modules.items():
        module.register_forward_hook(lambda _, inputs, output, name=name: seen.update({name: (inputs, output)}))
    return seen


def test_interconnection_follows_equations_1_to_3():
    network = small().eval()
    gain, bias = (nn.init.normal_(p).detach().numpy()[:, None, None] for p in network.interconnection.norm.parameters())
    seen = record({f"{part}{i}": m for part in ("encoders", "decoders") for i, m in enumerate(getattr(network, part))})
    with torch.no_grad():
        network(torch.randn(2, 1, 48, 64))
    for example in range(2):
        maps = [feature.numpy() for i in range(2) for feature in seen[f"encoders{i}"][1][example]]
        mean = sum(maps) / len(maps)
        deviation = np.sqrt(sum((feature - mean) ** 2 for feature in maps) / len(maps))
        for i in range(2):  # Every decoder starts from all the channels.
            expected = gain / deviation * (np.stack(maps) - mean) + bias
            np.testing.assert_allclose(seen[f"decoders{i}"][0][0][example], expected, atol=2e-3)


def test_dropout_removes_whole_channels_where_the_paper_says():
    network = small(dropout=0.5).train()
    places = {"interconnection": network.interconnection}
    for i in range(2):
        places |= {f"down{i}.{n}": level for n, level in enumerate(network.encoders[i].levels)}
        places |= {f"up{i}.{n}": level.up for n, level in enumerate(network.decoders[i].levels)}
    elsewhere = {f"middle{i}": e.middle for i, e in enumerate(network.encoders)} | dict(enumerate(network.decoders))
    seen = record(places | elsewhere)
    network(torch.randn(4, 1, 64, 64))
    assert len(places) == sum(isinstance(module, nn.Dropout2d) for module in network.modules()) == 13
    for name in places:
        zeros = (seen[name][1] == 0).flatten(2).float().mean(2)
        assert ((zeros == 1) | (zeros < 0.01)).all() and 0.2 < zeros.mean() < 0.8, name
    assert not any((seen[name][1] == 0).flatten(2).all(2).any() for name in elsewhere)


def test_incoherent_pathways_show_strides_and_a_set_that_works():
    with pytest.raises(ValueError, match=r"\(16, 16\).*\(8, 8\).*would work.*2 widths.*4 widths"):
        MultiPathUNet(pathways=[(4, (8, 8)), (2, (8, 8, 8))])


def test_windows_may_differ_by_axis():
    network = MultiPathUNet(3, 1, 4, [{"window": (4, 4, 1), "widths": (4,)}, ((2, 2, 1), (4, 8))], "relu", "batch")
    seen = record({"bottom": network.interconnection})
    assert network(torch.randn(1, 1, 20, 24, 5)).shape == (1, 4, 20, 24, 5)
    assert seen["bottom"][1].shape == (1, 12, 5, 6, 5)


def test_the_three_pathway_preset_works():
    with torch.device("meta"):
        network = MultiPathUNet(pathways="three")
        assert len(network.encoders) == 3 and network(torch.empty(1, 3, 70, 9)).shape == (1, 2, 70, 9)


@pytest.mark.parametrize("norm", ["batch", ("instance", {"affine": True})])
def test_folding_norms_keeps_the_logits(norm):
    network, image = small(norm=norm), torch.randn(2, 1, 40, 50)
    network(image + 1)
    fast = fold_norms(network, 2, torch.device("cpu"))
    assert not any(isinstance(module, nn.BatchNorm2d) for module in fast.modules())
    torch.testing.assert_close(fast(image), network.eval()(image), atol=1e-3, rtol=1e-3)


def test_pathways_sit_on_their_own_devices():
    network = place_pathways(small(attention=True, deep_supervision=True), ["cpu", "meta"])
    # Fake tensors can leave the meta device, and refuse to mix devices as real GPUs do.
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        seen = record(dict(enumerate(network.encoders)))
        assert [logits.device.type for logits in network(torch.empty(1, 1, 32, 32))] == ["cpu"] * 4
        assert [seen[i][1].device.type for i in range(2)] == ["cpu", "meta"]


@pytest.mark.parametrize("size", [(6, 7), (2, 5, 3)])
def test_attention_is_a_softmax_over_two_neighbours_each_way(size):
    torch.manual_seed(0)
    attention, x = CrissCrossAttention(Layers(len(size), None, None), 10), torch.randn(1, 10, *size)
    nn.init.ones_(attention.gain)
    query, key, value = attention.query_key_value(x)[0].view(3, 4, 4, -1).transpose(-1, -2)
    places = torch.tensor(list(np.ndindex(size)))
    apart = (places[:, None] - places).abs()
    near = ((apart > 0).sum(-1) <= 1) & (apart.sum(-1) <= 2)
    weights = (query @ key.mT / 2).exp() * near
    outside = 1 + 4 * len(size) - near.sum(-1, keepdim=True)  # These hold zeros, as they do for a convolution.
    attended = weights / (weights.sum(-1, keepdim=True) + outside) @ value
    torch.testing.assert_close(attention(x), x + attention.project(attended.mT.reshape(1, 16, *size)))


def test_attention_starts_close_to_the_network_without_it():
    image = torch.randn(2, 1, 64, 80)
    plain, attending = (small(norm="batch", dropout=0, attention=on)(image) for on in (False, True))
    assert 0 < (attending - plain).abs().max() < 0.02 * plain.std()


def test_attention_does_not_see_the_whole_tile():
    network, image = small(norm="batch", attention=True).double().eval(), torch.randn(1, 1, 32, 400).double()
    nn.init.ones_(network.interconnection.attention.gain)
    torch.testing.assert_close(network(image)[..., :96], network(image[..., :256])[..., :96], atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("pathways", "size", "outputs"),
    [("small", (37, 50), 4), ([((4, 4, 1), (4, 6)), ((2, 2, 1), (4, 5, 7, 8))], (20, 33, 3), 4)],
)
def test_deep_supervision_trains_every_level(pathways, size, outputs):
    network = MultiPathUNet(len(size), 1, 3, pathways, dropout=0, deep_supervision=True)
    image, label = torch.randn(1, 1, *size), torch.randint(3, (1, 1, *size))
    logits = network(image)
    assert isinstance(logits, list) and [level.shape for level in logits] == [(1, 3, *size)] * outputs
    DeepSupervisionLoss(DiceCELoss(to_onehot_y=True, softmax=True))(logits, label).backward()
    assert all(head.head.weight.grad.any() for head in network.coarse_heads)
    assert all(parameter.grad is not None for parameter in network.parameters())
    torch.testing.assert_close(network.eval()(image), logits[0])


def test_deep_supervision_goes_from_fine_to_coarse_and_lines_up_with_the_image():
    network, image = small(norm=None, dropout=0, deep_supervision=True), torch.randn(1, 1, 37, 50)
    seen = record({index: head.head for index, head in enumerate(network.coarse_heads)})
    whole = network(nn.functional.pad(image, (0, 14, 0, 11), mode="replicate"))
    assert [seen[index][1].shape[-1] for index in range(3)] == [32, 16, 8]
    torch.testing.assert_close(network(image), [level[..., :37, :50] for level in whole])


def test_deep_supervision_without_a_coarse_level_is_refused():
    with pytest.raises(ValueError, match="at least two widths"):
        MultiPathUNet(pathways=[(2, (8,))], deep_supervision=True)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(
    ("layer", "same"),
    [("encoders.0", "encoders.0.middle"), ("encoders.1", "encoders.1.middle"), ("decoders.1", "decoders.1.levels.3")],
)
def test_grad_cam_works_on_a_whole_encoder_or_decoder(layer, same):
    image = torch.randn(2, 1, 64, 96, generator=torch.Generator().manual_seed(0))
    cam, expected = (GradCAM(small().eval(), name)(image, class_idx=1) for name in (layer, same))
    assert cam.shape == image.shape and cam.std() > 0
    torch.testing.assert_close(cam, expected)


def test_a_pathway_that_the_head_ignores_gets_no_attribution():
    network = small().eval()
    with torch.no_grad():
        network.head.weight[:, :8] = 0
        network.head.weight[1, 8:], network.head.bias[1] = 1, 5
    maps = pathway_maps(network, torch.randn(1, 1, 37, 50))
    assert maps.shape == (1, 2, 37, 50) and maps[0, 0].max() == 0 and maps[0, 1].max() == 1
    assert pathway_maps(network, torch.randn(1, 1, 37, 50), at="middle").shape == maps.shape


@pytest.mark.slow
@pytest.mark.parametrize("dims", [2, 3])
def test_the_medium_preset_works_between_a_stem_and_its_head(dims):
    network = MultiPathUNet(dims, 1, 2, "medium", norm="batch", deep_supervision=True)
    image, seen = torch.randn(1, 1, *(70, 65, 9)[:dims]), []
    hook = network.encoders[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))
    assert {head.shape[2:] for head in network(image)} == {image.shape[2:]} and seen == [(48, 48, 32)[:dims]]
    hook.remove()
    torch.testing.assert_close(torch.jit.script(network.eval())(image), network(image))
    assert MultiPathUNet(pathways="medium", stem_stride=1).stride == [16, 16]
