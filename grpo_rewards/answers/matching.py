"""Whether two math answers say the same. What takes algebra is put to an oracle as a `Question`."""

import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from grpo_rewards.answers.claims import claims_conflict
from grpo_rewards.answers.units import may_restate, units_conflict
from grpo_rewards.answers.values import THOUSANDS, Answer, read_answer


class Question(NamedTuple):
    """Are these two formulas equal? Without an answer: can the gold be read?"""

    gold: str
    answer: str | None = None
    slack: str = "0"
    """How far the gold may be from the value that it was rounded from."""


Oracle = Callable[[Question], bool]

_RELATION = re.compile(r"[=<>]|\\(?:le|ge|ne)(?![a-zA-Z])")
_COMPOUND = re.compile(r"\\(?:setminus|backslash|cap|begin)(?![a-zA-Z])|\\mathbb")
_COLONS = re.compile(r"\d+(?: ?: ?\d+)+")
_ROUNDED_DIGITS = 6


def gold_questions(gold: Answer) -> list[Question]:
    """What must be readable for this gold to be usable."""
    return [Question(one.latex) for one in gold.values() if one.number is None and not one.is_words]


def matches(gold: Answer, answer: Answer, equal: Oracle) -> bool:
    """An oracle that always says no is asked every question that any other oracle could be asked."""
    if gold.label or answer.label:
        letters = [one.label or one.latex for one in (gold, answer)]
        if all(re.fullmatch("[A-Z]", letter) for letter in letters):
            return letters[0] == letters[1]
    if _names_differ(gold, answer):
        return equal(Question(gold.source, answer.source))
    gold, answer = _shaped_like(gold, answer), _shaped_like(answer, gold)
    if gold.items and answer.items:
        return _same_group(gold, answer, equal)
    if not gold.items and not answer.items:
        return _same_value(gold, answer, equal)
    single, group = (answer, gold) if gold.items else (gold, answer)
    if _RELATION.search(single.latex) or _COMPOUND.search(single.latex):
        return equal(Question(gold.source, answer.source))
    if len(group.items) != 2 or group.brackets or group.has_unknowns:
        return False
    # "1/2 or 0.5" gives one value twice, and so does "14/3 or 4.67".
    if gold.items:
        return _all_match(((item, answer) for item in gold.items), equal)
    exact = [matches(gold, item, equal) for item in answer.items]
    if units_conflict(*(item.unit for item in answer.items)):  # "90 minutes, or 1.5 hours".
        return exact[0] and may_restate(*((item.number, item.unit) for item in answer.items))
    rounded = [_rounds_to(gold, item, equal) for item in answer.items]
    return any(exact) and all(map(operator.or_, exact, rounded))


def _rounds_to(gold: Answer, answer: Answer, equal: Oracle) -> bool:
    decimal = re.fullmatch(r"-?\d*\.(\d{2,})", answer.latex)
    if decimal is None or answer.number is None or gold.is_words:
        return False
    slack = Fraction(1, 2 * 10 ** len(decimal[1]))
    if gold.number is not None:
        return abs(gold.number - answer.number) <= slack
    return equal(Question(gold.latex, answer.latex, str(slack)))


def _all_match(pairs: Iterable[tuple[Answer, Answer]], equal: Oracle) -> bool:
    results = [matches(gold, answer, equal) for gold, answer in pairs]  # No early exit: see `matches`.
    return all(results)


def _names_differ(gold: Answer, answer: Answer) -> bool:
    """A missing name differs from none, and `f(x)` may be called `y`."""
    stems = {gold.stem, answer.stem}
    return len(stems) > 1 and all(stem and "(" not in stem for stem in stems)


def _shaped_like(one: Answer, other: Answer) -> Answer:
    """Where notation is ambiguous, the reading that has the other side's shape."""
    if other.items and not other.brackets and THOUSANDS.fullmatch(one.source):
        return read_answer(one.source.replace(",", ", "))
    if other.items and not other.brackets and one.is_words and one.latex.isupper():
        return read_answer(", ".join(one.latex))
    names = {item.name for item in one.items}
    if one.has_unknowns and other.brackets == "()" and (names <= set("xyz") or names <= set("abcd")):
        return replace(one, items=tuple(sorted(one.items, key=lambda item: item.name)))  # As in (x, y).
    if one.brackets == "{}" and len(one.items) == 1 and other.brackets != "{}":
        return one.items[0]
    if other.number is not None and (measured := re.fullmatch(r"(\S+?)( ?)([mgshL])(?:\^\{?[23]\}?)?", one.latex)):
        value = read_answer(rf"{measured[1]}\text{{{measured[3]}}}")
        if (measured[2] or other.unit[:1] == measured[3]) and value.number is not None:
            return value
    return one


def _same_group(gold: Answer, answer: Answer, equal: Oracle) -> bool:
    brackets = {gold.brackets, answer.brackets}
    if len(gold.items) != len(answer.items):
        return False
    if brackets <= {"", "{}"}:
        # "x = 1, y = 2" fixes an order for "1, 2".
        if gold.has_unknowns == answer.has_unknowns:
            return _same_in_any_order(gold.items, answer.items, equal)
    elif len(brackets) > 1 and brackets != {"", "()"} and (len(gold.items) == 2 or brackets != {"()", "[]"}):
        return False
    return _all_match(zip(gold.items, answer.items, strict=True), equal)


def _same_in_any_order(golds: tuple[Answer, ...], answers: tuple[Answer, ...], equal: Oracle) -> bool:
    left, unmatched = list(answers), []
    for gold in golds:
        if gold in left:
            left.remove(gold)
        else:
            unmatched.append(gold)
    for gold in unmatched:
        partner = next((answer for answer in left if matches(gold, answer, equal)), None)
        if partner is not None:
            left.remove(partner)
    return not left


def _same_value(gold: Answer, answer: Answer, equal: Oracle) -> bool:
    if units_conflict(gold.unit, answer.unit) or claims_conflict(gold.claim, answer.claim):
        return False
    is_class = gold.unit.startswith("mod ") and "\\equiv" in gold.source  # It stands for all such numbers.
    are_counts = all(one.is_words and one.unit for one in (gold, answer))  # "Two lines" are not "two circles".
    if (is_class or are_counts) and gold.unit != answer.unit:
        return False
    sides = (gold.latex, answer.latex)
    is_product = len(gold.latex) > 1 and sorted(gold.latex) == sorted(answer.latex) and not gold.is_words
    has_words = any(one.is_words and one.number is None for one in (gold, answer))
    if not is_product and (has_words or all(side.isalpha() for side in sides)):
        return len({re.sub(r"^(?:an?|the) |[ '-]", "", side.casefold()) for side in sides}) == 1
    if all(_COLONS.fullmatch(side) for side in sides):  # As quotients, 4:30 would be 2:15.
        return len({re.sub(r" |\b0(?=\d)", "", side) for side in sides}) == 1
    if gold.name and not answer.name and _RELATION.search(answer.latex):
        return equal(Question(gold.source, answer.latex))
    if answer.name and not gold.name and _RELATION.search(gold.latex):
        return equal(Question(gold.latex, answer.source))
    # A percent sign on one side only is either a unit that the other left out, or a hundredth.
    factors = [Fraction(1)] if gold.percent == answer.percent else [Fraction(1), Fraction(100) ** (gold.percent or -1)]
    if gold.number is not None and gold.number.denominator == 1 and gold.number > 1 and not gold.percent:
        factors = factors[:1]  # Nobody means 18 by 1800%.
    slack = _slack(gold, answer)
    if gold.number is not None and answer.number is not None:
        return any(abs(gold.number - answer.number * factor) <= slack for factor in factors)
    if gold.latex == answer.latex:
        return True
    scaled = (answer.latex if factor == 1 else f"({answer.latex})\\cdot {factor}" for factor in factors)
    return any(equal(Question(gold.latex, latex, str(slack))) for latex in scaled)


def _slack(gold: Answer, answer: Answer) -> Fraction:
    """A long decimal gold, such as 0.333333, also stands for the exact values that round to it."""
    decimal = re.fullmatch(r"-?\d*\.(\d+)", gold.latex)
    if decimal is None or re.fullmatch(r"-?[\d.]+", answer.latex):
        return Fraction(0)
    digits = min(len(decimal[1].rstrip("0")), len(gold.latex.replace(".", "").strip("-0")))
    return Fraction(1, 2 * 10 ** len(decimal[1])) if digits >= _ROUNDED_DIGITS else Fraction(0)
