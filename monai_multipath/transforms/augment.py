"""Intensity augmentation."""

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from torch.nn import functional as F

from ..core.settings import Normalisation
from ..inference.devices import send
from ..preprocessing.intensity import VALUE_RANGE, offset_and_unit
from .files import Item
from .preprocessing import PIXEL_TARGETS

MIN_BLANK_SIDE = 20
# Black, dark, bright and saturated, on the normalised scale.
INK_VALUES = (VALUE_RANGE[0], 0, 1, 1.5, VALUE_RANGE[1])


class RandBlankd(RandomizableTransform):
    """Replace a 2D crop with a patch of its own background, normalised as if the patch were a whole image.

    Labelled images nearly all show objects, so the network would otherwise never see a normalised empty field.

    Args:
        normalisation: the model's intensity normalisation.
        prob: the probability of replacing a crop.
    """

    def __init__(self, normalisation: Normalisation, prob: float = 0.1) -> None:
        super().__init__(prob)
        self.normalisation = normalisation

    def __call__(self, data: Item) -> Item:
        self.randomize(None)
        if not self._do_transform:
            return data
        image, coverage, weight = (np.asarray(data[key], np.float32) for key in ("image", "coverage", "weight"))
        room = ndimage.distance_transform_cdt(np.pad((coverage.sum(axis=0) == 0) & (weight[0] > 0), 1))[1:-1, 1:-1]
        half = int(room.max()) - 2
        if 2 * half < MIN_BLANK_SIDE:
            return data
        row, column = np.unravel_index(room.argmax(), room.shape)
        piece = image[:, row - half : row + half, column - half : column + half]
        offset, unit = offset_and_unit(piece, self.normalisation)
        piece = ((piece - offset) / unit).clip(*VALUE_RANGE)
        blank = np.pad(piece, [(0, 0), *((0, side - 2 * half) for side in image.shape[1:])], "symmetric")
        nothing = {key: torch.zeros(data[key].shape) for key in ("label", *PIXEL_TARGETS) if key in data}
        return data | nothing | {"image": torch.from_numpy(blank), "weight": torch.ones(weight.shape)}


class RandArtefactd(RandomizableTransform):
    """Draw a scale bar, specks or a flat margin into a 2D crop, so that the network learns to ignore them.

    The crop must be normalised to about 0 to 1. A margin is labelled as background. Objects that a bar or a speck
    hides get no weight in the loss, so that the network does not learn to see them there.

    Args:
        prob: the probability of each of the three artefacts.
    """

    def __init__(self, prob: float = 0.05) -> None:
        super().__init__(prob)

    def __call__(self, data: Item) -> Item:
        if not self.prob:
            return data
        shape = tuple(data["image"].shape[1:])
        for draw in (self._scale_bar, self._specks, self._margin):
            if self.R.random() >= self.prob:
                continue
            covered = torch.from_numpy(draw(shape))
            value = self.R.choice(VALUE_RANGE if draw == self._specks else INK_VALUES)
            data = data | {"image": data["image"].masked_fill(covered, value)}
            if draw == self._margin:
                cleared = {"label": 0, "coverage": 0, "depth": 0, "weight": 1}
                data |= {key: data[key].masked_fill(covered, fill) for key, fill in cleared.items() if key in data}
            elif "weight" in data:
                data["weight"] = data["weight"].masked_fill(covered & (data["label"] > 0), 0)
        return data

    def _scale_bar(self, shape: tuple[int, ...]) -> np.ndarray:
        canvas, (y, x), size = Image.new("1", (shape[1], shape[0])), self.R.uniform(0, shape), self.R.uniform(8, 40)
        size = min(size, max(8, min(shape) / 4))
        pen, half = ImageDraw.Draw(canvas), size * self.R.uniform(0.8, 4)
        pen.text((x, y), f"{self.R.choice([5, 10, 20, 50, 100, 200])} um", 1, ImageFont.load_default(size), "md")
        pen.rectangle((x - half, y + 2, x + half, y + 2 + size * self.R.uniform(0.1, 0.5)), 1)
        return np.array(canvas) > 0

    def _specks(self, shape: tuple[int, ...]) -> np.ndarray:
        covered = np.zeros(shape, bool)
        for _ in range(self.R.randint(1, 6)):
            covered[*(slice(start, start + self.R.randint(1, 5)) for start in self.R.randint(shape))] = True
        return covered

    def _margin(self, shape: tuple[int, ...]) -> np.ndarray:
        angle, (rows, columns) = self.R.uniform(0, 2 * np.pi), np.indices(shape)
        distance = rows * np.sin(angle) + columns * np.cos(angle)
        return distance > np.quantile(distance, self.R.uniform(0.5, 0.95))


class RandIntensityd(RandomizableTransform):
    """Randomly vary the gain, contrast, illumination, sharpness and noise of ``image``.

    Args:
        strength: 0 changes nothing, 1 suits images like the training set's, and 2 suits a model for other microscopes.
        swap_colours: also permute and invert the colour channels, unless objects have several classes. This suits
            images that were normalised to their difference from the background.
        value_range: the typical difference between an image's dark and bright values.
    """

    def __init__(self, strength: float = 1.0, swap_colours: bool = False, value_range: float = 1.0) -> None:
        super().__init__()
        self.strength, self.swap_colours, self.value_range = strength, swap_colours, value_range

    def __call__(self, data: Item) -> Item:
        image = torch.as_tensor(data["image"]).as_subclass(torch.Tensor).float()
        alone = {"image": image[None]} | ({"coverage": data["coverage"][None]} if "coverage" in data else {})
        batch = self.on_batch(alone, np.random.default_rng(self.R.randint(2**31)))
        return data | {"image": batch["image"][0]}

    def on_batch(self, batch: Item, random: np.random.Generator) -> Item:
        """Augment each image of a batch independently, on the batch's device and without synchronising.

        Args:
            batch: holds ``image``, of shape (batch, channels, *spatial).
            random: the source of randomness.

        Returns:
            A copy of the batch with a new ``image``.
        """
        if not self.strength:
            return batch
        image, strength = batch["image"] / self.value_range, self.strength
        (count, channels, *sides), everywhere = image.shape, [1] * (image.ndim - 2)

        def sent(values: np.ndarray, dtype: torch.dtype = torch.float32) -> torch.Tensor:
            return send(torch.from_numpy(values).to(dtype), image.device)

        def some(share: float) -> torch.Tensor:
            return sent(np.flatnonzero(random.random(count) < share), torch.int64)

        if channels == 3:
            has_classes = "coverage" in batch and batch["coverage"].shape[1] > 1  # Colour may be what tells them apart.
            image = (
                sent(self._colour_mixes(count, self.swap_colours and not has_classes, random)) @ image.flatten(2)
            ).unflatten(2, sides)
        if len(chosen := some(0.3)):
            gamma, part = np.exp(0.25 * strength * random.uniform(-1, 1, (len(chosen), 1, *everywhere))), image[chosen]
            image.index_copy_(0, chosen, (part.abs() ** sent(gamma)).copysign_(part))
        if len(chosen := some(0.1 * strength)):
            kernels = _gaussians(random.uniform(0.4, 0.6 + 0.4 * strength, len(chosen)))
            image.index_copy_(0, chosen, _blurred(image[chosen], sent(kernels)))
        gain = np.exp(strength * (random.uniform(-0.35, 0.3, (count, 1)) + random.normal(0, 0.05, (count, channels))))
        ramps = np.linspace(-1, 1, sides[-1]) * random.normal(0, 0.02, (count, *everywhere, 1))
        light = strength * (random.normal(0, 0.03, (count, *everywhere, 1)) + ramps)
        image = torch.addcmul(sent(light), image, sent(gain).view(count, channels, *everywhere))
        if len(chosen := some(0.2 * strength)):
            noise = random.standard_normal((len(chosen), 1, *sides), np.float32)
            noise *= random.uniform(0, 0.035 * strength, (len(chosen), 1, *everywhere))
            image.index_copy_(0, chosen, image[chosen] + sent(noise))
        return batch | {"image": image.mul_(self.value_range)}

    def _colour_mixes(self, count: int, swap: bool, random: np.random.Generator) -> np.ndarray:
        mixes = np.tile(np.eye(3), (count, 1, 1))
        for index in np.flatnonzero(random.random(count) < 0.3 * self.strength * swap):
            mixes[index] = random.permutation(mixes[index]) * random.choice([1, 1, -1])
        grey = random.random(count) < 0.1
        mixes[grey] = mixes[grey].mean(axis=1, keepdims=True)
        return mixes


def _gaussians(sigmas: np.ndarray) -> np.ndarray:
    reach = round(3 * sigmas.max())
    kernels = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigmas[:, None]) ** 2)
    return kernels / kernels.sum(axis=1, keepdims=True)


def _blurred(images: torch.Tensor, kernels: torch.Tensor) -> torch.Tensor:
    """Convolve each image with its own kernel, along every axis."""
    dims, width = images.ndim - 2, kernels.shape[1]
    images, kernels = F.pad(images, [width // 2] * 2 * dims, "replicate"), kernels.view(-1, *[1] * (dims + 1), width)
    for axis in range(2, images.ndim):
        images = (images.unfold(axis, width, 1) * kernels).sum(-1)
    return images
