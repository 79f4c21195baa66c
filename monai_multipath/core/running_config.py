"""Lets a bundle config see itself: its folder, its overrides and its mistakes.

Under ``python -m monai.bundle run`` a config is told neither where it is nor what was overridden, and a
mistyped key is added without a word. The running ``ConfigWorkflow`` knows, and it is on the call stack.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc import locate
from types import TracebackType
from typing import Any, ClassVar, Self, TypeVar, get_args, get_origin

from monai.bundle import ConfigParser, ConfigWorkflow
from pydantic import ValidationError, ValidationInfo, field_validator

from .errors import UserError, describe_invalid, plain_cause, suggest
from .settings import Strict

T = TypeVar("T")
# Keys that MONAI itself reads, so that nothing in a config needs to refer to them.
MONAI_KEYS = {"_meta_", "imports", "initialize", "finalize", "run", "training", "evaluating", "inference"}
MONAI_KEYS |= {"bundle_root", "network_def", "run_name", "experiment_name", "tracking_uri", "save_execute_config"}


def _on_stack(kind: type[T]) -> T | None:
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(caller := frame.f_locals.get("self"), kind):
            return caller
        frame = frame.f_back
    return None


def running_parser() -> ConfigParser:
    parser = _on_stack(ConfigParser)
    if parser is None:
        raise UserError("This part of a bundle's config can only be built by MONAI's config parser.")
    return parser


def running_bundle() -> Path | None:
    """The folder of the bundle whose config is running. A bare ``ConfigParser`` does not know it."""
    workflow = _on_stack(ConfigWorkflow)
    return workflow.config_root_path.resolve().parent if workflow else None


def bundle_root() -> Path:
    folder = running_bundle()
    if folder is None:
        raise UserError("Set bundle_root, or run this config with a monai.bundle.ConfigWorkflow.")
    return folder


@dataclass(frozen=True)
class Verbatim:
    """An option's value that the config parser must not read as an expression or a reference."""

    value: Any


class Options(Strict):
    """Top-level keys of a config, checked and converted to their types."""

    PATHS: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_config(cls) -> Self:
        """Read the running config's options, after refusing every key that would have no effect."""
        parser, workflow = running_parser(), _on_stack(ConfigWorkflow)
        if _on_monais_command_line():
            sys.excepthook = _show_plainly
        if workflow and workflow.init_id not in parser and workflow.init_id != "initialize":
            raise UserError(f"The stray word '{workflow.init_id}' belongs to no setting; quote paths with spaces.")
        steps = (workflow.run_id, workflow.init_id) if workflow else ()
        _refuse_unused_keys(parser.config, {*cls.model_fields, *MONAI_KEYS, *steps})
        given = {name: parser.get_parsed_content(name) for name in cls.model_fields if name in parser}
        given = {name: value.value if isinstance(value, Verbatim) else value for name, value in given.items()}
        return cls.checked(**given | _paths_as_typed(cls.PATHS))

    @classmethod
    def checked(cls, **given: Any) -> Self:
        for name in given:
            if name not in cls.model_fields:
                raise UserError(f"There is no setting '{name}'{suggest(name, cls.model_fields)}")
        try:
            return cls(**given)
        except ValidationError as error:
            raise UserError(f"The settings are not valid: {describe_invalid(error)}.") from error

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("it needs a value")
        if isinstance(value, str) and value == "null":
            return None
        takes_list = any(get_origin(kind) is list for kind in (annotation, *get_args(annotation)))
        return [value] if takes_list and not isinstance(value, list | tuple | None) else value


def _on_monais_command_line() -> bool:
    return Path(sys.argv[0]).parts[-3:] == ("monai", "bundle", "__main__.py")


def _show_plainly(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """MONAI would bury our one sentence in the middle of several tracebacks."""
    if cause := plain_cause(error):
        print(f"Error: {cause}", file=sys.stderr)
    elif kind is not KeyboardInterrupt:
        sys.__excepthook__(kind, error, traceback)


def _paths_as_typed(names: tuple[str, ...]) -> dict[str, str]:
    """MONAI's command line turns ``2024_01`` into a number and cuts ``plate#1``; take paths from the source."""
    if not _on_monais_command_line():
        return {}
    typed = {}
    for word, following in zip(sys.argv, [*sys.argv[1:], "--"], strict=True):
        flag, equals, attached = word.partition("=")
        name, value = flag[2:].replace("-", "_"), attached if equals else following
        if flag.startswith("--") and name in names and not value.startswith(("--", "$", "@", "%", "'", '"')):
            typed[name] = value
    return {name: value for name, value in typed.items() if value != "None"}


def _refuse_unused_keys(config: Any, known: set[str]) -> None:
    texts = [node for _, node in _walk(config) if isinstance(node, str)]
    used = {name.replace("#", "::") for text in texts for name in re.findall(r"@(\w+(?:(?:::|#)\w+)*)", text)}
    used |= {name.split("::")[0] for name in used}
    for key in config:
        if key not in known | used:
            raise UserError(f"There is no setting '{key}'{suggest(key, (known | used) - {'_meta_'})}")
    for section in ("train", "validate"):
        for key in config.get(section, ()):
            if f"{section}::{key}" not in used:
                raise UserError(f"There is no setting '{section}::{key}'{suggest(f'{section}::{key}', used)}")
    for where, node in _walk(config):
        if isinstance(node, dict) and isinstance(node.get("_target_"), str):
            _refuse_bad_arguments(where, node)


def _refuse_bad_arguments(where: str, component: dict[str, Any]) -> None:
    target = locate(component["_target_"])
    if not callable(target):
        return  # A short name, which MONAI resolves.
    parameters = inspect.signature(target).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for key, value in component.items():
        if key.startswith("_"):
            continue
        if key not in parameters and not takes_any:
            raise UserError(f"There is no setting '{where}::{key}'{suggest(key, parameters)}")
        if isinstance(value, str) and value in ("true", "false", "null"):
            raise UserError(f"'{where}::{key}' would be the text '{value}'; write True, False or '$None'.")


def _walk(node: Any, where: str = "") -> Iterator[tuple[str, Any]]:
    yield where, node
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        if key != "_meta_":
            yield from _walk(child, f"{where}::{key}" if where else str(key))
