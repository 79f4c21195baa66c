"""From an image as read to the network's input."""

import numpy as np
import torch
from monai.transforms import Transform

from ..core.errors import UserError
from ..core.settings import Settings
from ..data.artefacts import remove_artefacts
from ..data.channels import select_channels
from ..data.intensity import VALUE_RANGE, against_agar, offset_and_unit, photo_range
from ..plates.dish import AGAR_SHARE, Dish, find_dish
from .files import Item, picture_of
from .grid import DISH_MARGIN, Grid


class ToWorkingGridd(Transform):
    """Give ``image`` the model's channels, brightness and scale.

    The original is kept as ``picture``, with its ``grid`` and ``dish``.

    Args:
        settings: the model's.
        channel: use only this channel of each image, counted from 1.
        blend: let a one-channel model average a merge of several stains.
    """

    def __init__(self, settings: Settings, channel: int | None = None, blend: bool = False) -> None:
        self.settings, self.channel, self.blend = settings, channel, blend

    def __call__(self, data: Item) -> Item:
        picture = picture_of(data["image"])
        try:
            if len(picture.shape) != (dims := self.settings.spatial_dims):
                raise UserError(f"it is {len(picture.shape)}D, of size {picture.shape}, and the model is {dims}D")
            pixels = remove_artefacts(select_channels(picture, self.settings.channels, self.channel, self.blend))
            dish = find_dish(pixels) if self.settings.dish_pixels else None
            grid = Grid.plan(picture, self.settings, dish)
        except UserError as error:
            raise UserError(f"Cannot use {data.get('name', 'the image')}: {error}.") from error
        if self.settings.normalisation.method == "plate":
            image = _plate(pixels, grid, dish)
        else:
            groups = [pixels] if picture.rgb or len(pixels) == 1 else [pixels[c : c + 1] for c in range(len(pixels))]
            image = np.stack([plane for group in groups for plane in self._normalised(group, grid)])
        tensor = torch.from_numpy(image).expand(self.settings.channels, *image.shape[1:])
        return data | {"image": tensor, "picture": picture, "grid": grid, "dish": dish}

    def _normalised(self, pixels: np.ndarray, grid: Grid) -> list[np.ndarray]:
        offset, unit = offset_and_unit(pixels, self.settings.normalisation)
        planes = []
        for channel in pixels:
            plane = grid.to_working(channel)
            plane -= offset
            plane /= unit
            if self.settings.normalisation.method == "percentile":
                plane.clip(*VALUE_RANGE, out=plane)
            planes.append(plane.astype(np.float16, order="C"))  # Half precision halves a mosaic's memory.
        return planes


def _plate(pixels: np.ndarray, grid: Grid, dish: Dish | None) -> np.ndarray:
    black, span = photo_range(pixels)
    photo = np.stack([(grid.to_working(channel) - black) / span for channel in pixels])
    radius = dish.radius_at(*grid.image_positions()) if dish else np.zeros(grid.shape)
    agar = np.median(photo[:, ::4, ::4][:, radius[::4, ::4] <= max(AGAR_SHARE, radius[::4, ::4].min())], axis=1)
    return (against_agar(photo, agar) * (radius < DISH_MARGIN)).astype(np.float16)
