"""Changes of a crop's look."""

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from scipy import ndimage

from ..core.settings import Settings
from ..data.intensity import VALUE_RANGE, offset_and_unit
from .files import Item

SMALLEST_BLANK = 20


class RandBlankd(RandomizableTransform):
    """Replace a crop by a piece of its own background, normalised as if that were the whole image.

    Labelled images all show objects, so the network would otherwise never see what an empty field looks like.
    """

    def __init__(self, settings: Settings, prob: float = 0.1) -> None:
        applies = settings.spatial_dims == 2 and settings.normalisation.method == "percentile"
        super().__init__(prob if applies else 0)
        self.normalisation, self.classes = settings.normalisation, settings.classes

    def __call__(self, data: Item) -> Item:
        self.randomize(None)
        if not self._do_transform:
            return data
        image, label = data["image"].numpy(), data["label"].numpy()
        empty = (label[: self.classes - 1].sum(axis=0) == 0) & (label[-1] > 0)
        room = ndimage.distance_transform_cdt(np.pad(empty, 1))[1:-1, 1:-1]
        half = int(room.max()) - 2
        if 2 * half < SMALLEST_BLANK:
            return data
        row, column = np.unravel_index(room.argmax(), room.shape)
        piece = image[:, row - half : row + half, column - half : column + half]
        offset, unit = offset_and_unit(piece, self.normalisation)
        piece = ((piece - offset) / unit).clip(*VALUE_RANGE)
        blank = np.pad(piece, [(0, 0), *((0, side - 2 * half) for side in image.shape[1:])], "symmetric")
        nothing = torch.zeros_like(data["label"])
        nothing[-1] = 1
        return {"image": torch.from_numpy(blank), "label": nothing}


class RandLookd(RandomizableTransform):
    """Vary ``image``'s gain, contrast, lighting, sharpness and noise, and for plates its colours and polarity.

    Args:
        settings: the model's.
        strength: 0 changes nothing, 1 suits images like the training set's, 2 suits a model for other microscopes.
    """

    def __init__(self, settings: Settings, strength: float = 1.0) -> None:
        super().__init__()
        self.strength, self.plate = strength, settings.normalisation.method == "plate"

    def __call__(self, data: Item) -> Item:
        if not self.strength:
            return data
        random, strength = self.R, self.strength
        image = data["image"].numpy()
        channels = (len(image),) + (1,) * (image.ndim - 1)
        if self.plate and len(image) == 3 and random.random() < 0.3 * strength:
            image = image[random.permutation(3)] * random.choice([1, 1, -1])
        if len(image) == 3 and random.random() < 0.1:
            image = np.broadcast_to(image.mean(axis=0), image.shape)
        if random.random() < 0.3:
            image = np.sign(image) * np.abs(image) ** np.exp(0.25 * strength * random.uniform(-1, 1))
        if random.random() < 0.1 * strength:
            image = ndimage.gaussian_filter(image, random.uniform(0.4, 0.6 + 0.4 * strength), axes=range(1, image.ndim))
        image = image * np.exp(strength * (random.uniform(-0.35, 0.3) + random.normal(0, 0.05, channels)))
        ramp = np.linspace(-1, 1, image.shape[-1]) * random.normal(0, 0.02)
        image = image + strength * (random.normal(0, 0.03) + ramp)
        if random.random() < 0.2 * strength:
            image = image + random.uniform(0, 0.035 * strength) * random.standard_normal(image.shape[1:])
        return data | {"image": torch.from_numpy(image.astype(np.float32))}
