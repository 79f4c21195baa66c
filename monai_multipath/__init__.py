"""Segment and count cells and bacterial colonies with the Multi-Path U-Net, on MONAI."""

__version__ = "0.2.0"
