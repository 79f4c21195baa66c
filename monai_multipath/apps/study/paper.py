"""The paper's results on its four public data sets, for comparison with a study's.

The figures are from Tables 2 and 3 of Jumutc, Bļizņuks and Lihachev, Sensors 22(3):990, 2022, doi:10.3390/s22030990.
"""

from ...core.options import Recipe

_DATA_SETS = ("BF-C2DL-HSC", "BF-C2DL-MuSC", "PhC-C2DH-U373", "Fluo-N2DL-HeLa")
# Mean and standard deviation over five folds, for each data set in the order above.
_DICE = {
    "dice_all_classes": {
        "UNetPlusPlus": ((0.8272, 0.0483), (0.9189, 0.0029), (0.9554, 0.0074), (0.9763, 0.0001)),
        "PlainUNet": ((0.9501, 0.0054), (0.9146, 0.0016), (0.9544, 0.0045), (0.9787, 0.0001)),
        "DenseUNet": ((0.9599, 0.0029), (0.9186, 0.0020), (0.9550, 0.0055), (0.9785, 0.0001)),
        "MultiResUNet": ((0.5317, 0.0261), (0.6594, 0.0401), (0.9510, 0.0163), (0.9789, 0.0001)),
        "MultiPathUNet-no-dropout": ((0.9498, 0.0062), (0.9224, 0.0016), (0.9553, 0.0048), (0.9789, 0.0001)),
        "MultiPathUNet-dropout": ((0.9604, 0.0050), (0.9238, 0.0013), (0.9612, 0.0059), (0.9796, 0.0001)),
    },
    "dice": {
        "UNetPlusPlus": ((0.6554, 0.0965), (0.8389, 0.0056), (0.9161, 0.0143), (0.9594, 0.0001)),
        "PlainUNet": ((0.9007, 0.0105), (0.8302, 0.0030), (0.9142, 0.0089), (0.9634, 0.0001)),
        "DenseUNet": ((0.9202, 0.0057), (0.8383, 0.0038), (0.9151, 0.0108), (0.9630, 0.0001)),
        "MultiResUNet": ((0.1133, 0.0386), (0.3630, 0.0712), (0.9081, 0.0312), (0.9637, 0.0001)),
        "MultiPathUNet-no-dropout": ((0.9002, 0.0121), (0.8457, 0.0030), (0.9159, 0.0094), (0.9637, 0.0002)),
        "MultiPathUNet-dropout": ((0.9214, 0.0098), (0.8487, 0.0025), (0.9267, 0.0113), (0.9648, 0.0002)),
    },
}


def paper_score(measure: str, data: str, network: str, recipe: Recipe) -> tuple[float, float] | None:
    """Look up the paper's figure for a network on a data set.

    Args:
        measure: a column of ``results.csv``. The paper has ``dice`` and ``dice_all_classes``.
        data: the data set's name in the study, which must contain the Cell Tracking Challenge's name for it.
        network: its name in the study.
        recipe: the study's, which decides whether ``MultiPathUNet`` has spatial dropout.

    Returns:
        The mean and the standard deviation over the folds, or ``None`` if the paper has no such figure.
    """
    if network == "MultiPathUNet":
        network += "-dropout" if recipe == "paper" else "-no-dropout"
    # The paper writes C2DL for the set that the challenge calls PhC-C2DH-U373.
    name = data.lower().replace("c2dl-u373", "c2dh-u373")
    scores = zip(_DATA_SETS, _DICE.get(measure, {}).get(network, ()), strict=False)
    return next((score for known, score in scores if known.lower() in name), None)
