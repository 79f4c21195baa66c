"""Giving a command the options that ``core.options`` declares."""

from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_type_hints

from typer import Option

from ..core.options import Options

Command = Callable[..., None]


def with_options(declared: type[Options], leave_out: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add options to a command that takes them as keywords. Only those that the user gives reach it.

    Args:
        declared: the class that declares the options.
        leave_out: the names of those that the command does not take.

    Returns:
        A decorator for the command.
    """

    def decorate(command: Command) -> Command:
        own = [p for p in signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        taken, types, added = {*leave_out, *(p.name for p in own)}, get_type_hints(declared), []
        for option in fields(declared):
            if option.name in taken:
                continue
            flag, meaning = option.metadata["flag"] or f"--{option.name.replace('_', '-')}", option.metadata["help"]
            if option.default not in (None, MISSING) and not isinstance(option.default, bool):
                meaning = f"{meaning.removesuffix('.')}; {option.default} by default."
            kind: Any = types[option.name] | None
            annotation = Annotated[kind, Option(flag, help=meaning, show_default=False)]
            added.append(Parameter(option.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))

        @wraps(command)
        def run(**values: Any) -> None:
            unset = [p.name for p in added if values[p.name] in (None, [], ())]
            command(**{name: value for name, value in values.items() if name not in unset})

        run.__signature__ = Signature(own + added)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
        return run

    return decorate
