"""What each flag means, and what to do about it, in words that need no manual."""

from ...inference.flags import FEW_AND_LARGE, LOST, UNSTATED_STACK
from ...measure.colours import UNCLEAR_COLOURS
from ...results.current import OTHER_STACKING, STALE_CORRECTIONS
from ...results.tables import NOTHING_FOUND, OTHER_METHOD
from ..colonies.flags import ANTIBIOGRAM, ARRAY, OVERGROWN, STREAKED, UNCOUNTED

ADVICE = {
    "no dish found": "The whole photo was counted. Set the rim if it shows a dish.",
    "agar cut off by the frame": "Colonies may be out of view. Photograph the whole dish.",
    "several dishes, one counted": "An earlier version counted this photo. Count it again to get each dish.",
    "low resolution": "A millimetre has few pixels, so small colonies may be lost.",
    "out of focus": "Small colonies may be lost. Take the photo again.",
    OVERGROWN: "The plate is taken as too numerous to count.",
    "confluent growth": "Some colonies have grown together, so the count may be low.",
    "uneven surface, perhaps a lawn": "The surface is grainy. Check that it is a pad or agar, and not a lawn.",
    STREAKED: "The growth lies in streaks, so its colonies say nothing of CFU/mL. Leave it out of the sheet.",
    ANTIBIOGRAM: "The plate seems to hold a lawn, not colonies to count. If it has colonies, mark it as done.",
    ARRAY: "Divide the plate with a grid to count each drop. If it is a spread plate, mark it as done.",
    UNCOUNTED: "The plate has round spots or growth without an outline. Add those that are colonies.",
    UNCLEAR_COLOURS: "Many objects lie between the colours that were asked for, or have none of them. Check them.",
    "a smaller dish, or something round, was not counted": "If it is a dish, add its rim.",
    "many circles taken for colonies, perhaps wells or dishes": "If they are wells or dishes, add their rims.",
    "chunks are missing, taken as blank": "The copy of this image may be incomplete. Copy its folder again.",
    "overlaps other tiles": "Objects in the overlap are counted in both tiles. Merge the tiles first.",
    "the segmented channel seems empty": "Check that this is the channel that shows the objects.",
    "no step between slices, so sizes are in voxels": "The pixel size alone gives no volumes. Give the Z step too.",
    "no pixel size, so sizes are in voxels": "The Z step alone gives no volumes. Give the pixel size too.",
    "heavy glare": "Colonies under the reflection may be lost.",
    "uncertain count": "The true count could be far from this one. Check the plate.",
    "many doubtful objects": "The model is unsure of many of its detections. Check the yellow ones.",
    "unusual object size, try --diameter": "The objects are much larger or smaller than those that the model knows.",
    LOST: "The count means little. In the review page, see the tabs Settings and Learn.",
    FEW_AND_LARGE: "Anything round can pass for a cell from far enough away. Check that these are what you mean.",
    UNSTATED_STACK: "The file does not say what its pages are. They were joined as the slices of one specimen.",
    STALE_CORRECTIONS: "The corrections were made on an earlier file of this name, and do not apply to this one.",
    OTHER_STACKING: "Outlines in 3D and in a projection do not fit each other. Yours return with the earlier setting.",
    NOTHING_FOUND: "Check that it is empty, and mark it as done. A smooth lawn photographs like bare agar.",
    OTHER_METHOD: "Count all images again to make them comparable.",
}
