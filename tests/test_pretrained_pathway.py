"""The pathway whose encoder is SAM 2.1's. Made-up weights under its names stand in for the real ones."""

import pytest
import torch
from support import QUICK

from monai_multipath import api
from monai_multipath.inference import load_model
from monai_multipath.networks import MultiPathUNet, multipath_unet
from monai_multipath.networks.hiera import pretrained_parameters
from monai_multipath.utils.errors import UserError


@pytest.fixture(scope="module")
def published():
    """The names and shapes in ``facebook/sam2.1-hiera-tiny``, with one block more than the pathway takes."""
    shapes = {"pos_embed": (1, 96, 7, 7), "pos_embed_window": (1, 96, 8, 8)}
    layers, before = {"patch_embed.projection": (96, 3, 7, 7)}, 96
    for index, width in enumerate((96, 192, 192, *[384] * 6)):
        block = {
            "layer_norm1": (before,), "attn.qkv": (3 * width, before), "attn.proj": (width, width),
            "layer_norm2": (width,), "mlp.proj_in": (4 * width, width), "mlp.proj_out": (width, 4 * width),
        } | ({"proj": (width, before)} if width != before else {})  # fmt: skip
        layers, before = layers | {f"blocks.{index}.{name}": shape for name, shape in block.items()}, width
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = torch.Generator().manual_seed(0)
    return {
        f"vision_encoder.backbone.{name}": torch.randn(shape, generator=random) / 50 for name, shape in shapes.items()
    }


def test_every_published_layer_is_taken_and_grey_is_seen_as_three_equal_colours(published):
    colour, grey = (MultiPathUNet(2, channels, 2, "sam2") for channels in (3, 1))
    before = {name: values.clone() for name, values in colour.state_dict().items()}
    colour.load_sam2(published)
    grey.load_sam2(published)
    changed = {name for name, values in colour.state_dict().items() if not torch.equal(values, before[name])}
    assert changed == {name for name in pretrained_parameters(colour) if not name.endswith("offset_bias")}
    image = torch.rand(1, 1, 32, 32)
    torch.testing.assert_close(grey.encoders[1].patches(image), colour.encoders[1].patches(image.expand(1, 3, -1, -1)))


def test_a_part_of_an_image_gets_the_same_logits_wherever_the_image_ends():
    torch.manual_seed(0)
    network, image = MultiPathUNet(2, 1, 2, "sam2", norm="batch").eval(), torch.rand(1, 1, 64, 640)
    with torch.no_grad():
        torch.testing.assert_close(network(image)[..., :96], network(image[..., :480])[..., :96])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spatial_dims": 3, "pathways": "sam2"}, "for 2D images"),
        ({"pathways": "sam2", "stem_stride": 2}, "needs stem_stride=4"),
        ({"pathways": [(2, (8, 8), "vit")]}, "'convolutions' or 'hiera'"),
    ],
)
def test_what_the_pathway_cannot_do_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        MultiPathUNet(**arguments)


@pytest.mark.slow
@pytest.mark.usefixtures("without_export")
def test_training_starts_from_the_published_weights_and_leaves_them(published, data, tmp_path, monkeypatch):
    monkeypatch.setattr(multipath_unet, "fetch_sam2", lambda: published)
    trained = load_model(api.train(data, tmp_path / "run", "MultiPathUNet-sam2", tune=False, **QUICK)).network
    kernel = published["vision_encoder.backbone.blocks.7.mlp.proj_out.weight"]
    assert torch.equal(trained.encoders[1].blocks[7].mlp[3].weight, kernel)
    assert not torch.equal(trained.interconnection.norm.bias, torch.zeros(128))


def test_without_the_internet_training_says_what_to_do(data, tmp_path, monkeypatch):
    def offline():
        raise FileNotFoundError

    monkeypatch.setattr(multipath_unet, "fetch_sam2", offline)
    with pytest.raises(UserError, match="could not be fetched"):
        api.train(data, tmp_path / "run", "MultiPathUNet-sam2", **QUICK)
