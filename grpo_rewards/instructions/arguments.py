"""The types of a rule's arguments. Each carries the function that reads it from a row or raises `ValueError`."""

import math
import operator
from collections.abc import Callable
from typing import Annotated, Any

from grpo_rewards.instructions.language import language_codes

_RELATIONS = {"less than": operator.lt, "at least": operator.ge}


def holds(count: int, relation: str, bound: int) -> bool:
    return _RELATIONS[relation](count, bound)


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError("a number, 0 or more")
    return value


def _whole_from(least: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 2**31 or value % 1:
            raise ValueError(f"a whole number, {least} or more")
        return int(value)

    return read


def _verbatim(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a string that is not empty")
    return value


def _phrase(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a string that is not blank")
    return value.strip()


def _phrases(value: Any) -> list[str]:
    if not isinstance(value, list) or not value or not all(isinstance(item, str) and item.strip() for item in value):
        raise ValueError("a list of one or more strings that are not blank")
    return value


def _character(value: Any) -> str:
    if len(character := _phrase(value)) != 1:
        raise ValueError("one character")
    return character


def _one_of(choices: Callable[[], list[str]]) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if not isinstance(value, str) or (choice := value.strip().lower()) not in choices():
            raise ValueError(f"one of {', '.join(map(repr, choices()))}")
        return choice

    return read


Count = Annotated[int, _whole_from(0)]
Position = Annotated[int, _whole_from(1)]
Percentage = Annotated[float, _number]
Verbatim = Annotated[str, _verbatim]
Phrase = Annotated[str, _phrase]
Phrases = Annotated[list[str], _phrases]
Character = Annotated[str, _character]
Relation = Annotated[str, _one_of(lambda: list(_RELATIONS))]
Language = Annotated[str, _one_of(language_codes)]
