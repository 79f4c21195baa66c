"""Cross-validated comparison of networks: the paper's study, on any data."""

from .running import compare

__all__ = ["compare"]
