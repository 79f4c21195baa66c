"""The image encoder of SAM 2.1 (Hiera; Ryali et al., 2023, and Ravi et al., 2024) as the encoder of a pathway."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import nn
from torch.nn import functional as F

from .blocks import Layers
from .presets import HIERA_BLOCKS, HIERA_HEAD_WIDTH, HIERA_SKIPS, SAM2_MEAN, SAM2_SPREAD, HieraBlock

SAM2_REPOSITORY = "facebook/sam2.1-hiera-tiny"
SAM2_NAMES = {
    "layer_norm1": "attention_norm", "attn.qkv": "query_key_value", "attn.proj": "project", "proj": "shortcut",
    "layer_norm2": "mlp.0", "mlp.proj_in": "mlp.1", "mlp.proj_out": "mlp.3",
}  # fmt: skip


class WindowBlock(nn.Module):
    """A transformer block that attends within square windows. A block that widens its input also halves its size.

    SAM 2.1's deeper blocks know a token's place in an image of fixed size, and some attend to all of it. Here their
    windows are shifted in turn and have a bias for each offset, so that any size works in proportional time and memory.

    Args:
        spec: the block's widths and windows.
    """

    offsets: torch.Tensor

    def __init__(self, spec: HieraBlock) -> None:
        super().__init__()
        self.window, self.shift, self.heads = spec.window, spec.shift, spec.width // HIERA_HEAD_WIDTH
        self.width, self.pools = spec.width, spec.width != spec.in_width
        self.scale = HIERA_HEAD_WIDTH**-0.5
        self.attention_norm = nn.LayerNorm(spec.in_width, 1e-6)
        self.query_key_value = nn.Linear(spec.in_width, 3 * spec.width)
        self.project = nn.Linear(spec.width, spec.width)
        self.shortcut = nn.Linear(spec.in_width, spec.width) if self.pools else nn.Identity()
        self.mlp = nn.Sequential(
            nn.LayerNorm(spec.width, 1e-6),
            nn.Linear(spec.width, 4 * spec.width),
            nn.GELU(),
            nn.Linear(4 * spec.width, spec.width),
        )
        # At first each head favours near tokens, the first head most.
        steps = torch.arange(1.0 - spec.window, spec.window)
        slopes = 0.6 / 2 ** torch.arange(self.heads).view(-1, 1)
        falloff = -slopes * torch.hypot(steps[:, None], steps).flatten()
        self.offset_bias = nn.Parameter(falloff) if spec.is_biased else None
        self.register_buffer("offsets", torch.from_numpy(spec.offsets()), persistent=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Apply attention and the perceptron.

        Args:
            tokens: as (batch, rows, columns, channels).

        Returns:
            The new tokens, with the same order of axes.
        """
        normed = self.attention_norm(tokens)
        if self.pools:
            tokens = _halved(self.shortcut(normed))
        tokens = tokens + self.project(self._attended(normed))
        return tokens + self.mlp(tokens)

    def _attended(self, normed: torch.Tensor) -> torch.Tensor:
        # Splitting the weights, not the result, saves copying it.
        weights, biases = self.query_key_value.weight.split(self.width), self.query_key_value.bias.split(self.width)
        query, key, value = [F.linear(normed, weights[part], biases[part]) for part in range(3)]
        rows, columns, window, shift = normed.shape[1], normed.shape[2], self.window, self.shift
        down, across = rows // window, columns // window
        pads, inside = [0, 0], normed[:, :, :, :1]
        if self.offset_bias is not None:  # The other blocks' windows divide the network's stride.
            down, across = (rows + shift + window - 1) // window, (columns + shift + window - 1) // window
            if not torch.jit.is_tracing():  # `torch.export` takes an axis of one for a special case.
                down, across = max(down, 2), max(across, 2)
            pads = [0, 0, shift, across * window - columns - shift, shift, down * window - rows - shift]
            query, key, value = F.pad(query, pads), F.pad(key, pads), F.pad(value, pads)
        side, query = (window // 2, _halved(query)) if self.pools else (window, query)
        # Written out: on a CPU, PyTorch's fused attention takes several times as long to train such small windows.
        scores = _windows(query, down, across, side, self.heads) @ _windows(
            key, down, across, window, self.heads
        ).transpose(2, 3)
        scores = scores * self.scale
        if self.offset_bias is not None:
            outside = _windows(F.pad(torch.zeros_like(inside), pads, value=-1e4), down, across, window, 1)
            scores = scores + self.offset_bias[:, self.offsets] + outside.transpose(2, 3)
        attended = scores.softmax(3).to(value.dtype) @ _windows(value, down, across, window, self.heads)
        by_window = attended.view(normed.shape[0], down, across, self.heads, side, side, attended.shape[3])
        attended = _laid_out(by_window.permute(0, 1, 4, 2, 5, 3, 6)).view(query.shape)
        return F.pad(attended, [-pad for pad in pads]) if self.offset_bias is not None else attended


def _windows(tokens: torch.Tensor, down: int, across: int, side: int, heads: int) -> torch.Tensor:
    """Rearrange to (windows, heads, tokens, channels)."""
    batch, width = tokens.shape[0], tokens.shape[3] // heads
    by_window = tokens.view(batch, down, side, across, side, heads, width).permute(0, 1, 3, 5, 2, 4, 6)
    return _laid_out(by_window).view(batch * down * across, heads, side * side, width)


def _laid_out(tokens: torch.Tensor) -> torch.Tensor:
    """Always a copy: whether ``reshape`` needs one depends on the sizes, which ``torch.export`` must leave free."""
    return tokens.clone(memory_format=torch.contiguous_format)


def _halved(tokens: torch.Tensor) -> torch.Tensor:
    return F.max_pool2d(tokens.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


class HieraEncoder(nn.Module):
    """The first eight blocks of SAM 2.1's smallest image encoder, with skips at strides 4 and 8 and a middle at 16.

    It takes the image itself, whose sides are multiples of 32, and otherwise works as ``Encoder`` does.

    Args:
        layers: the network's.
        in_channels: channels of the image.
        widths: of the two skips. The middle has the second one's.
    """

    def __init__(self, layers: Layers, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        first = HIERA_BLOCKS[0]
        self.patches = nn.Conv2d(in_channels, first.width, 7, stride=4, padding=3)
        self.place_in_window = nn.Parameter(torch.zeros(first.window, first.window, first.width))
        self.blocks = nn.ModuleList(map(WindowBlock, HIERA_BLOCKS))
        ends = [HIERA_BLOCKS[index].width for index in (*HIERA_SKIPS, -1)]
        self.taps = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(end), nn.Linear(end, width))
            for end, width in zip(ends, [*widths, widths[-1]], strict=True)
        )
        self.tapped = [*HIERA_SKIPS, len(HIERA_BLOCKS) - 1]
        self.middle = layers.block(widths[-1], widths[-1])
        self.mean, self.spread = SAM2_MEAN, SAM2_SPREAD

    def forward(self, x: torch.Tensor, skips: list[torch.Tensor]) -> torch.Tensor:
        """Encode a batch of images.

        Args:
            x: as (batch, channels, rows, columns), with values of about 0 to 1.
            skips: the features at strides 4 and 8 are appended to it.

        Returns:
            The middle block's features, at stride 16.
        """
        tokens, side = self.patches((x - self.mean) / self.spread).permute(0, 2, 3, 1), self.place_in_window.shape[0]
        places = self.place_in_window.to(tokens.dtype).repeat(tokens.shape[1] // side, tokens.shape[2] // side, 1)
        tokens = tokens + places
        levels: list[torch.Tensor] = []
        for block in self.blocks:
            tokens = block(tokens)
            levels.append(tokens)
        for index, tap in enumerate(self.taps):
            skips.append(tap(levels[self.tapped[index]]).permute(0, 3, 1, 2))
        return self.middle(skips.pop())

    def load_sam2(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Take this encoder's part of SAM 2.1's weights. With other channels than three, it sees their mean.

        Args:
            weights: the state dict of ``facebook/sam2.1-hiera-tiny``.
        """
        given = {name.removeprefix("vision_encoder.backbone."): values for name, values in weights.items()}
        kernel, channels = given["patch_embed.projection.weight"], self.patches.in_channels
        own = {
            "patches.weight": kernel if channels == 3 else kernel.sum(1, True).repeat(1, channels, 1, 1) / channels,
            "patches.bias": given["patch_embed.projection.bias"] + given["pos_embed"].mean((0, 2, 3)),
            "place_in_window": given["pos_embed_window"][0].permute(1, 2, 0),
        }
        for name, values in given.items():
            if (found := re.fullmatch(r"blocks\.(\d+)\.(.+)\.(\w+)", name)) and int(found[1]) < len(self.blocks):
                own[f"blocks.{found[1]}.{SAM2_NAMES[found[2]]}.{found[3]}"] = values
        self.load_state_dict(self.state_dict() | own)


def fetch_sam2() -> dict[str, torch.Tensor]:
    """Fetch SAM 2.1's weights from the Hugging Face Hub, or from that library's cache.

    Returns:
        The state dict.
    """
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(hf_hub_download(SAM2_REPOSITORY, "model.safetensors"))


def pretrained_parameters(network: nn.Module) -> dict[str, nn.Parameter]:
    """Find the parameters that come from SAM 2.1. They want a far lower learning rate than new layers.

    Args:
        network: any network. One without a Hiera pathway has none.

    Returns:
        The parameters, by their names in ``network``.
    """
    return {
        name: parameter
        for prefix, encoder in network.named_modules()
        if isinstance(encoder, HieraEncoder)
        for name, parameter in encoder.named_parameters(prefix)
        if not name.startswith((f"{prefix}.taps.", f"{prefix}.middle."))
    }
