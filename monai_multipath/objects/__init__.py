"""Labelled objects as outlines and runs of pixels, and matching two sets of them."""
