"""Python runs this first in the processes that tests start, where it shortens the import of MONAI."""

import gc
import sys

gc.set_threshold(20_000)
sys.modules["mlflow"] = None  # As in a user's installation. MONAI imports it wherever it is installed.
