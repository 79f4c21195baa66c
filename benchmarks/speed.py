"""Time every feature through each interface and beside its baseline, and list the worst gaps first.

Run it on an idle machine. The part ``plates`` needs OpenCFU, ``cellpose`` needs ``pip install --no-deps "cellpose<4"``,
and those that open the page need Chromium. The first run of ``adding`` fills a folder of 5,000 images, which is kept.
"""

import sys
import tempfile
import time
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from harness import FIGURES, Figure, arguments
from timing.features import FEATURES, INTERFACES, SIZES, time_feature

# By module, so that a part which has no use for PyTorch or Playwright does not load them.
PARTS = {
    "plates": "commands",
    "cellpose": "networks",
    "scale": "commands",
    "adding": "commands",
    "edits": "page",
    "training": "networks",
    "help": "commands",
    "network": "networks",
    "clicks": "page",
    "opening": "page",
    "mosaics": "limits",
    "folders": "limits",
    "data-sets": "limits",
}

if __name__ == "__main__":
    given = arguments(__doc__, *PARTS, *FEATURES, interface=("all", *INTERFACES), size=("both", *SIZES))
    found = list[tuple[str, Figure]]()
    for part in given.parts:
        began = time.monotonic()
        with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory(dir=given.out) as scratch:
            if part in FEATURES:
                time_feature(part, given.data, Path(scratch), given.interface, given.size)
            else:
                run = getattr(import_module(f"timing.{PARTS[part]}"), part.replace("-", "_"))
                run(given.data, given.out / part if part == "adding" else Path(scratch))
            print(f"The part {part} took {time.monotonic() - began:.0f} s.\n")
        found += [(part, figure) for figure in FIGURES]
        FIGURES.clear()
    print("Gap: a figure over its target, so that above 1 it is missed.")
    for part, figure in sorted(found, key=lambda each: -each[1].gap):
        print(f"{f'{figure.gap:.2f}' if figure.gap else '':>5}  {part:12}{figure}")
