"""The page in which a person sees results, corrects them and lets the model learn from that."""

from .changes import Change
from .session import Review

__all__ = ["Change", "Review"]
