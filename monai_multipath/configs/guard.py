"""Inspect the running config, and refuse its mistakes before any work.

Under ``python -m monai.bundle run``, a config is told neither where it is nor what was overridden, and a mistyped key
is silently added. The running ``ConfigWorkflow`` knows both, and is on the call stack. No other module reads the stack.
"""

import inspect
import json
import os
import re
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from pydoc import locate
from types import TracebackType
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow, load

from ..core.installed import CELL_BUNDLE, find_bundle
from ..migrations.models import earlier_defaults
from ..utils.errors import UserError, plain_cause, suggest

T = TypeVar("T")
# Keys that MONAI itself reads, so that nothing in a config needs to refer to them.
ENTRY_POINTS = {"_meta_", "imports", "initialize", "finalize", "run", "training", "evaluating", "inference"}
# Keys that MONAI's `--tracking` and federated learning add or set.
TRACKING_KEYS = {"run_name", "experiment_name", "tracking_uri", "save_execute_config", "is_not_rank0"}
# Keys that MONAI Label sets or reads.
LABEL_KEYS = {"use_click", "displayable_configs"}
PATH_OPTIONS = ("dataset_dir", "output_dir", "from_model", "model", "plates")
# Options that reach only one part, which a config may replace.
OPTIONS_OF_ONE_PART = ("learning_rate", "batch_size", "val_interval", "augment", "workers", "flips", "tile")


@dataclass(frozen=True)
class Verbatim:
    """An option's value that the config parser must not read as an expression or a reference.

    Attributes:
        value: as the user gave it.
    """

    value: Any


def on_stack(kind: type[T]) -> T | None:
    """Find the object whose method is running.

    Args:
        kind: its class.

    Returns:
        The innermost ``self`` of that class on the call stack, or ``None``.
    """
    return next((caller for caller in _callers() if isinstance(caller, kind)), None)


def caller_named(name: str) -> Any:
    """Find the object whose method is running, without importing its package.

    Args:
        name: of its class, or of a base class.

    Returns:
        The innermost such ``self`` on the call stack, or ``None``.
    """
    return next((caller for caller in _callers() if name in (kind.__name__ for kind in type(caller).__mro__)), None)


def _callers() -> Iterator[Any]:
    return (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))


def bundle_root(default: str = CELL_BUNDLE.name) -> str:
    """Locate the bundle whose config is running, whatever the working directory.

    Args:
        default: the installed bundle to use under a bare ``ConfigParser``, which does not know its files.

    Returns:
        The bundle's absolute path.

    Raises:
        UserError: if MONAI Deploy was given a TorchScript file, which lacks the bundle's other files.
    """
    if (operator := caller_named("MonaiBundleInferenceOperator")) is not None:
        if not operator.bundle_path.is_dir():
            raise UserError(f"Give MONAI Deploy the bundle's folder as bundle_path, not {operator.bundle_path}.")
        return str(operator.bundle_path.resolve())
    workflow = on_stack(ConfigWorkflow)
    if workflow is None:
        return str(find_bundle(default))
    folder = workflow.config_root_path.resolve()
    return str(folder.parent if folder.name == "configs" else folder)


def file_being_loaded() -> Path | None:
    """Detect a call from ``monai.bundle.load``.

    Returns:
        The weights that it loads, relative to the bundle, or ``None`` under any other caller.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((Path(f.f_locals["model_file"]) for f in frames if f.f_code is inspect.unwrap(load).__code__), None)


def installed_config(name: str) -> dict[str, Any]:
    """Read a config of the installed ``cell_segmentation`` bundle.

    Args:
        name: its file name.

    Returns:
        The config, with its macros expanded.
    """
    parser = ConfigParser(ConfigParser.load_config_file(CELL_BUNDLE / "configs" / name))
    parser.resolve_macro_and_relative_ids()
    return parser.get()


def checked_parser(installed: Mapping[str, Any]) -> ConfigParser:
    """Validate the running config.

    Args:
        installed: the config that it was derived from.

    Returns:
        The running parser.

    Raises:
        UserError: for an unknown key or argument, or a change that would have no effect.
    """
    parser, workflow = on_stack(ConfigParser), on_stack(ConfigWorkflow)
    if parser is None:
        raise UserError("This part of a bundle's config can only be built by MONAI's config parser.")
    if _on_monais_command_line():
        sys.excepthook = _show_plainly
    if workflow and workflow.init_id not in parser and workflow.init_id != "initialize":
        raise UserError(f"The stray word '{workflow.init_id}' belongs to no setting; quote paths with spaces.")
    steps = {workflow.run_id, workflow.init_id} if workflow else set()
    _refuse_unused_keys(parser.get(), installed, ENTRY_POINTS | TRACKING_KEYS | LABEL_KEYS | steps | {"network_def"})
    for where, node in walk(parser.get()):
        if isinstance(node, dict) and isinstance(node.get("_target_"), str):
            _refuse_bad_arguments(where, node)
    return parser


def given_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Recover the options as the user typed them.

    MONAI's command line turns ``2024_01`` into a number and truncates ``plate#1``, so paths are taken from
    ``sys.argv``.

    Args:
        values: the options as the config resolved them.

    Returns:
        The options, with :class:`Verbatim` values unwrapped.
    """
    given = {name: value.value if isinstance(value, Verbatim) else value for name, value in values.items()}
    words = sys.argv if _on_monais_command_line() else []
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        flag, equals, attached = word.partition("=")
        name, value = flag[2:].replace("-", "_"), attached if equals else following
        is_plain = value != "None" and not value.startswith(("--", "$", "@", "%", "'", '"', "["))
        if flag.startswith("--") and name in PATH_OPTIONS and name in given and is_plain:
            given[name] = value
    return given


def as_json(config: Mapping[str, Any]) -> dict[str, Any]:
    """Make a config storable.

    Args:
        config: a parser's content.

    Returns:
        A JSON-compatible copy, without the metadata or what MONAI's ``--tracking`` added. Objects become ``None``.
    """

    def plain(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else None

    copied = json.loads(json.dumps({k: v for k, v in config.items() if k != "_meta_"}, default=plain))
    if "is_not_rank0" in copied:
        for _, node in walk(copied):
            if isinstance(node, list):
                node[:] = [part for part in node if "@is_not_rank0" not in json.dumps(part)]
        copied = {key: value for key, value in copied.items() if key not in TRACKING_KEYS}
    return copied


def edits_of(config: Mapping[str, Any], installed: Mapping[str, Any], leave_out: Collection[str]) -> dict[str, Any]:
    """Compare a config with the installed one, or with an earlier release's if it is closer to that.

    Args:
        config: the running config.
        installed: the config that it was derived from.
        leave_out: top-level keys to ignore.

    Returns:
        The parts that differ, by top-level key.
    """

    def changed(own: Any, usual: Any) -> Any:
        if isinstance(own, dict) and isinstance(usual, dict) and own.get("_target_") == usual.get("_target_"):
            return {
                key: changed(own.get(key), usual.get(key)) for key in {**usual, **own} if own.get(key) != usual.get(key)
            }
        return own

    ignored = {*ENTRY_POINTS, *TRACKING_KEYS, *LABEL_KEYS, *leave_out, "bundle_root", "network_def"}
    own, *defaults = (
        {k: v for k, v in each.items() if k not in ignored} for each in (config, installed, earlier_defaults(installed))
    )
    return min((changed(own, usual) for usual in defaults), key=lambda edits: len(json.dumps(edits)))


def walk(node: Any, where: str = "") -> Iterator[tuple[str, Any]]:
    """Traverse a config depth first.

    Args:
        node: a config or a part of one.
        where: its id.

    Yields:
        Each node's id and content.
    """
    yield where, node
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        if key != "_meta_":
            yield from walk(child, f"{where}::{key}" if where else str(key))


def _on_monais_command_line() -> bool:
    return Path(sys.argv[0]).parts[-3:] == ("monai", "bundle", "__main__.py")


def _show_plainly(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print a ``UserError`` alone. MONAI would bury its message among several tracebacks."""
    if cause := plain_cause(error):
        print(f"Error: {cause}", file=sys.stderr)
    elif kind is not KeyboardInterrupt:
        sys.__excepthook__(kind, error, trace)


def _refuse_unused_keys(config: Mapping[str, Any], installed: Mapping[str, Any], known: set[str]) -> None:
    texts = [node for _, node in walk(config) if isinstance(node, str)]
    used = {name.replace("#", "::") for text in texts for name in re.findall(r"@(\w+(?:(?:::|#)\w+)*)", text)}
    used |= {"::".join(name.split("::")[:depth]) for name in used for depth in (1, 2)}
    own, usual = (
        {**each, **{f"{part}::{k}": v for part in ("train", "validate") for k, v in each.get(part, {}).items()}}
        for each in (config, installed)
    )
    for key, value in own.items():
        if key not in known | used and key not in usual:
            raise UserError(f"There is no setting '{key}'{suggest(key, (known | used) - {'_meta_'})}")
        if key not in known | used and value != usual[key]:
            raise UserError(f"'{key}' was changed, but nothing in the config refers to '@{key}' any more.")
    for name in OPTIONS_OF_ONE_PART:
        value = config.get(name, installed.get(name))
        is_set = (value.value if isinstance(value, Verbatim) else value) != installed.get(name)
        if is_set and sum(bool(re.search(rf"[@.]{name}\b", text)) for text in texts) < 2:
            raise UserError(f"'{name}' is set, but the part that used it was replaced; set it there, or use '@{name}'.")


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
