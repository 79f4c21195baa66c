"""The parts of ``speed.py``. Each takes the folder of data sets, and a folder to work in."""
