"""What every network promises. A new network joins ``NAMES``."""

import io
import json

import pytest
import torch

from monai_multipath import networks
from monai_multipath.api.catalogue import SMALL, network_definition, recipe_files
from monai_multipath.core.options import PAPER_ROWS
from monai_multipath.networks.registry import build_network

NAMES = ["MultiPathUNet", "PlainUNet", "UNetPlusPlus", "DenseUNet", "MultiResUNet", "MultiPathUNet-attention"]
ABLATIONS = [
    f"MultiPathUNet-{name}" for name in ("sam2", "no-dropout", "no-layer-norm", "one-pathway", "three-pathways")
]


def small(name, dims=2, recipe="paper", **options):
    args = network_definition(name, "small", recipe)
    family = args.pop("_target_").rpartition(".")[2]
    return build_network(family, args | {"spatial_dims": dims, "in_channels": 3, "out_channels": 2} | options)


def shallow(name, dims, **options):
    """Tracing takes longer with every level, and further levels only repeat the same blocks."""
    if name in ("PlainUNet", "DenseUNet", "MultiResUNet"):
        options["features"] = SMALL[name]["features"][:3]
    return small(name, dims, "default", **options)


def with_trained_norms(network, dims):
    """A new batch norm does next to nothing, which would hide a layer that runs out of turn."""
    torch.manual_seed(0)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            norm.momentum = 1.0
            torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
            torch.nn.init.normal_(norm.bias, std=0.5)
    for key, parameter in network.named_parameters():
        if ".attention." in key and parameter.ndim == 1:
            torch.nn.init.normal_(parameter)
    with torch.no_grad():
        network.train()(torch.randn(2, 3, *(64, 48, 32)[-dims:]))
    return network.eval()


def size(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dims"), [*((n, d) for n in NAMES for d in (2, 3)), *((n, 2) for n in ABLATIONS)])
def test_every_parameter_gets_a_gradient(name, dims):
    torch.manual_seed(0)
    network, shape = small(name, dims), (19, 33, 7)[:dims]
    logits = network(torch.randn(1, 3, *shape))
    assert logits.shape == (1, 2, *shape)
    assert network(torch.randn(1, 3, *[1] * dims)).shape == (1, 2, *[1] * dims)
    (logits * torch.randn_like(logits)).sum().backward()
    for key, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), key
        assert parameter.grad.any() or key.endswith("bias"), key  # A norm cancels the bias before it.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("name", "dims", "options"),
    [
        *((name, 2, {}) for name in (*NAMES, "MultiPathUNet-sam2")),
        ("MultiPathUNet-attention", 3, {"deep_supervision": True}),
    ],
)
def test_any_size_works_saved_scripted_exported_and_compiled(name, dims, options):
    # On a constant image, instance norm turns rounding errors into signal, so these use batch norm.
    network, file = with_trained_norms(shallow(name, dims, **options), dims), io.BytesIO()
    torch.save(network.state_dict(), file)
    file.seek(0)
    loaded = shallow(name, dims, **options).eval()
    loaded.load_state_dict(torch.load(file, weights_only=True))
    forms = [loaded, torch.jit.script(network)]
    if not name.endswith("sam2"):  # test_examples exports `nuclei`, which is that network, and tries it at any size.
        free = (dict.fromkeys((0, *range(2, 2 + dims)), torch.export.Dim.DYNAMIC),)
        example = torch.randn(2, 3, *(75, 130, 51)[:dims])
        forms.append(torch.export.export(network, (example,), dynamic_shapes=free).module())
    shapes = [(1, 1), (17, 33), (64, 64), (70, 35)] if dims == 2 else [(1, 1, 1), (17, 33, 32)]
    with torch.no_grad():
        for form in forms:
            for shape in shapes:
                image = torch.randn(1, 3, *shape)
                logits = form(image)
                assert logits.shape == (1, 2, *shape)
                torch.testing.assert_close(logits, network(image), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(torch.compile(network, backend="eager")(image), network(image))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_network_returns_a_list_only_under_deep_supervision():
    image = torch.randn(2, 3, 40, 33)
    supervised = small("MultiPathUNet", recipe="default", deep_supervision=True)
    torch.testing.assert_close(torch.jit.script(supervised)(image), supervised(image))
    wrapped = torch.nn.Sequential(small("MultiPathUNet", recipe="default"), torch.nn.Softmax(1))
    torch.testing.assert_close(torch.jit.script(wrapped)(image), wrapped(image))


@pytest.mark.parametrize(
    ("name", "paper", "tolerance"),
    [
        ("MultiPathUNet", 10_084_142, 0),
        ("PlainUNet", 10_195_802, 0),
        ("UNetPlusPlus", 9.99e6, 0.03),
        ("DenseUNet", 9.68e6, 0.03),
        ("MultiResUNet", 10.03e6, 0.03),
    ],
)
def test_defaults_have_the_papers_sizes(name, paper, tolerance):
    with torch.device("meta"):
        assert (
            abs(size(getattr(networks, name)(spatial_dims=2, in_channels=3, out_channels=2)) / paper - 1) <= tolerance
        )


@pytest.mark.parametrize("name", [*SMALL, "MultiPathUNet-three-pathways", "MultiPathUNet-attention"])
def test_small_sizes_match_the_small_preset(name):
    assert size(small(name)) == pytest.approx(size(small("MultiPathUNet")), rel=0.03)


@pytest.mark.parametrize(
    ("name", "size", "recipe"), [("MultiPathUNet-medium", "small", "default"), ("MultiPathUNet", "paper", "paper")]
)
def test_naming_the_network_gives_the_recipes_own(name, size, recipe):
    def built(definition):
        args = {key: value for key, value in definition.items() if key != "_target_"}
        with torch.device("meta"):
            return repr(networks.MultiPathUNet(**args | {"spatial_dims": 2, "in_channels": 1, "out_channels": 2}))

    own = json.loads(recipe_files(recipe)[-1].read_text())["network_def"]
    assert built(network_definition(name, size, recipe)) == built(own)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(("size", "rate"), [("small", 0.05), ("paper", 0.1)])
def test_the_papers_last_two_rows_differ_in_dropout_alone(size, rate, recipe):
    without, dropping = (network_definition(name, size, recipe) for name in PAPER_ROWS[-2:])
    assert without["dropout"] == 0 and dropping == without | {"dropout": rate}
