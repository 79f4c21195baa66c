"""What every network promises. A new network joins ``NAMES``."""

import io

import pytest
import torch

from monai_multipath import networks
from monai_multipath.api.catalogue import SMALL, network_definition
from monai_multipath.networks.registry import build_network

NAMES = ["MultiPathUNet", "PlainUNet", "UNetPlusPlus", "DenseUNet", "MultiResUNet"]
ABLATIONS = [f"MultiPathUNet-{name}" for name in ("no-dropout", "no-layer-norm", "one-pathway", "three-pathways")]


def small(name, dims=2, recipe="paper"):
    args = network_definition(name, "small", recipe)
    family = args.pop("_target_").rpartition(".")[2]
    return build_network(family, args | {"spatial_dims": dims, "in_channels": 3, "out_channels": 2})


def size(network):
    return sum(parameter.numel() for parameter in network.parameters())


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


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", NAMES)
def test_any_size_works_saved_scripted_exported_and_compiled(name):
    # On a constant image, instance norm turns rounding errors into signal, so these use batch norm.
    network, file = small(name, recipe="default").eval(), io.BytesIO()
    torch.save(network.state_dict(), file)
    file.seek(0)
    loaded = small(name, recipe="default").eval()
    loaded.load_state_dict(torch.load(file, weights_only=True))
    free = (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)
    exported = torch.export.export(network, (torch.randn(2, 3, 75, 130),), dynamic_shapes=free).module()
    with torch.no_grad():
        for form in (loaded, torch.jit.script(network), exported):
            for shape in ((1, 1), (17, 33), (64, 64), (70, 35)):
                image = torch.randn(1, 3, *shape)
                assert form(image).shape == (1, 2, *shape)
                torch.testing.assert_close(form(image), network(image), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(torch.compile(network, backend="eager")(image), network(image))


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


@pytest.mark.parametrize("name", [*SMALL, "MultiPathUNet-three-pathways"])
def test_small_sizes_match_the_small_preset(name):
    assert size(small(name)) == pytest.approx(size(small("MultiPathUNet")), rel=0.03)
