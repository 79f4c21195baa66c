"""Where a dish, a well or a rectangular plate lies in a photo."""

from dataclasses import dataclass

from ....objects.boundary import Boundary

AGAR_SHARE = 0.87  # Of the outer rim, which is often the lid.
DISH_MM = 90.0
DISH_MARGIN = 1.04  # The fitted rim may be a little off, so this much of its surroundings stays in view.


@dataclass(frozen=True)
class Dish(Boundary):
    """The outer rim of a dish, a well or a rectangular plate.

    Attributes:
        millimetres: the usual :attr:`width` of its kind, or that of a small dish beside a usual one.
        is_well: whether it is one of a plate's wells.
    """

    millimetres: float = DISH_MM
    is_well: bool = False

    def cuts_agar(self, shape: tuple[int, ...]) -> bool:
        """Check that the whole plate is in view.

        Args:
            shape: the photo's rows and columns.

        Returns:
            Whether the frame cuts some agar off.
        """
        edge = self.outline(AGAR_SHARE)
        return bool(((edge < 0) | (edge > shape)).any())
