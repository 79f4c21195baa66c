"""Running an installed bundle's config with values that stay values."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from ..core.errors import unwrapped_errors
from ..core.running_config import Options, Verbatim


def run_config(
    files: Sequence[Path], kind: type[Options], options: Mapping[str, Any], parts: Mapping[str, Any] | None = None
) -> Any:
    """Run the config and return what its ``run`` step does.

    Args:
        files: a config and its overlays.
        kind: the class of the config's options.
        options: the user's; they never pass through the config parser.
        parts: pieces of config from our own code that replace the files'.
    """
    kind.checked(**options)
    overrides: dict[str, Any] = {name: Verbatim(value) for name, value in options.items()} | dict(parts or {})
    with _quiet("monai.bundle.workflows"), _quiet("ignite"), unwrapped_errors():
        workflow = ConfigWorkflow([str(file) for file in files], logging_file=False, workflow_type=None, **overrides)
        workflow.initialize()
        return workflow.run()[-1]


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    """These loggers would repeat our errors, and note that we leave the caller's logging alone."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
