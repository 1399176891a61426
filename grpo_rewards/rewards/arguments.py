"""Checking settings that a user typed against the signature of whatever takes them."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from operator import or_
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from grpo_rewards.errors import OptionError
from grpo_rewards.text import shorten

_LISTS = (list, tuple, Sequence)


class SettingsError(OptionError):
    """Everything that is wrong with some settings, in one message."""

    def __init__(self, *problems: str, title: str = "") -> None:
        self.problems = problems
        listed = len(problems) > 1 or title
        super().__init__("\n  - ".join([title or f"{len(problems)} problems:", *problems]) if listed else problems[0])


def nearest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or all of them when they are few."""
    known = sorted(known)
    if close := get_close_matches(str(name).lower().replace("-", "_"), known, n=1, cutoff=0.6):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(known)}." if 0 < len(known) <= 25 else "Delete it."


def parameters(target: Callable[..., Any]) -> dict[str, Any]:
    """The type of each keyword that a class or function takes. One that cannot be resolved is `Any`."""
    owner = target.__init__ if inspect.isclass(target) else target
    types = {}
    for name, parameter in inspect.signature(target).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        home = owner.__module__
        if dataclasses.is_dataclass(target) and inspect.isclass(target):
            home = next(base for base in target.__mro__ if name in inspect.get_annotations(base)).__module__
        holder = type("Holder", (), {"__annotations__": {name: parameter.annotation}})
        try:
            hint = get_type_hints(holder, vars(sys.modules[home]), include_extras=True)[name]
        except (NameError, TypeError):  # The name is imported only for type checkers.
            hint = Any
        hint = Any if hint is parameter.empty else hint
        types[name] = hint | None if parameter.default is None and hint is not Any else hint
    return types


def check(
    values: Mapping[str, Any], types: Mapping[str, Any], prefix: str = "", advice: Mapping[str, str] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The values that fit, converted to their types, and a line for each of the others."""
    checked, problems = {}, []
    for key, value in values.items():
        if key not in types:
            problems.append(f"{prefix}{key}: unknown key. {(advice or {}).get(key) or nearest(key, types)}")
            continue
        try:
            checked[key] = _convert(value, types[key])
        except ValueError as error:
            found = error.errors() if isinstance(error, ValidationError) else [{"msg": str(error)}]
            wanted = " or ".join(dict.fromkeys(str(one["msg"]).removeprefix("Input should be ") for one in found))
            problems.append(f"{prefix}{key}: got {shorten(repr(value), 80)}, but expected {wanted}")
    return checked, problems


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or the type itself."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _bare(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _convert(value: Any, hint: Any) -> Any:
    options = alternatives(hint)
    given = [option for option in options if option is not NoneType]
    if isinstance(value, bool) and all(_bare(option) in (int, float) for option in given):
        raise ValueError("a number")
    if not isinstance(value, list | tuple | None) and all(get_origin(option) in _LISTS for option in given):
        value = [value]
    # The list lets `config` apply whatever the type is. A protocol cannot be checked.
    union: Any = reduce(or_, [Any if getattr(option, "_is_protocol", False) else option for option in options])
    wrapped: Any = GenericAlias(list, union)
    adapter: TypeAdapter[Any] = TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True))
    return adapter.validate_python([value])[0]
