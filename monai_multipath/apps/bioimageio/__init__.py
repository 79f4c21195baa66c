"""Writing a model in the bioimage.io format, which needs neither that project's libraries nor a network."""

from .package import write_package

__all__ = ["write_package"]
