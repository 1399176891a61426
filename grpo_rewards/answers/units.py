"""Telling the words and units around a value from the value itself."""

import re
from fractions import Fraction

from grpo_rewards.answers.spelling import SCALES

_SPELLINGS = [
    "mm millimeter millimetre",
    "cm centimeter centimetre",
    "m meter metre",
    "km kilometer kilometre",
    "inch inches in",
    "ft foot feet",
    "yd yard",
    "mi mile",
    "mg milligram",
    "g gram",
    "kg kilogram",
    "lb lbs pound",
    "oz ounce",
    "ml mL milliliter millilitre",
    "L liter litre",
    "s sec second",
    "min minute",
    "h hr hour",
    "day",
    "week",
    "month",
    "yr year",
    "dollar",
    "cent",
    "deg degree",
    "rad radian",
    "am AM",
    "pm PM",
]
_CANONICAL = {word: line.split()[0] for line in _SPELLINGS for word in line.split()}
UNITS = {*_CANONICAL, "mph", "kph", "sq", "mol", "Hz", "kJ", "kW", "eV", "Pa", "nm", "dm", "th", "st", "nd", "rd"}

_SIZES = (
    {"mm": 1, "cm": 10, "m": 1e3, "km": 1e6, "inch": 25.4, "ft": 304.8, "yd": 914.4, "mi": 1_609_344},
    {"mg": 1e-3, "g": 1, "kg": 1e3, "lb": 453.6, "oz": 28.35},
    {"ml": 1, "L": 1e3},
    {"s": 1 / 60, "min": 1, "h": 60, "day": 1440, "week": 10_080, "month": 43_800, "yr": 525_600},
    {"cent": 1, "dollar": 100},
    {"deg": 1, "rad": 57.3},
)
_START = re.compile(r"\\text\{|(?<![a-zA-Z\\])(?:[ap]\.m\b|m/s\b|[a-zA-Z]{2,}|[\u4e00-\u9fff])")
_WORDS = re.compile(r"(?:[^\W\d_]|[ .'/()-]|\^\{?-?\d\}?|\\cdot|\^\\circ)+")
CHANGES_THE_VALUE = re.compile(
    r"^(?:squared|cubed|factorial|i$|[a-z] [a-z]$)"
    r"|(?:^|(?<=# ))(?:halves|thirds|quarters? of"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|\w{3,5}t(?:een|ie)|hundred|thousand)ths)"
    r"|\b(?:or|not|no|than|least|most|plus|minus|divided|root|power|half|negative|maybe|if|when|unless|wrong|incorrect)\b"
)
_LETTERS = re.compile(r"(?<![a-zA-Z\\])[a-zA-Z]{3,}")
_SMALL_WORDS = re.compile(r"(?<![a-zA-Z\\])(?:the|is|are|was|of|so|not|for|has|we|it|to|if) ", re.IGNORECASE)


def is_word(letters: str) -> bool:
    """Whether a run of letters reads as a word, and not as a product of variables such as `abc` or `mgh`."""
    lower = letters.lower()
    is_sorted = list(lower) == sorted(set(lower))
    return len(lower) > 2 and letters[1:].islower() and not is_sorted and re.search("[aeiouy]", lower) is not None


def has_prose(latex: str) -> bool:
    """Whether words stand outside of `\\text`, where a parser would read them as products."""
    bare = re.sub(r"\\(?:text|begin|end|operatorname)\{[^{}]*\}|_\{[^{}]*\}", " ", latex)
    return _SMALL_WORDS.search(bare) is not None or any(len(run) > 3 and is_word(run) for run in _LETTERS.findall(bare))


def unwrap_text(latex: str) -> str:
    return re.sub(r"\\text\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1", latex)


def split_unit(latex: str) -> tuple[str, str, int]:
    """The value, the words that follow it, and the factor that those stand for, as in "3 million people"."""
    for found in _START.finditer(latex):
        value = latex[: found.start()].rstrip()
        if not re.search(r"[\w})\]%!]\Z", value[-1:]) or re.search(r"\\(?!pi|circ|infty)[a-z]+\Z", value[-12:]):
            continue
        words = " ".join(unwrap_text(latex[found.start() :].replace("\\text{", " \\text{")).split())
        if not _WORDS.fullmatch(words):
            continue
        if found[0] == "\\text{":
            is_unit = len(words) > 1 or words in UNITS or not words.islower()
        else:
            is_spaced = latex[found.start() - 1] == " "
            is_unit = found[0] in UNITS or not found[0].isalpha() or not found[0].isascii()
            is_unit = (is_unit and (is_spaced or not value[-1].isalpha())) or (is_spaced and is_word(found[0]))
            is_unit &= re.search(r"[\d\\]", value) is not None
        if is_unit:
            first, _, rest = words.partition(" ")
            if CHANGES_THE_VALUE.search(words) or has_prose(value + " "):
                break
            scale = SCALES.get(first.lower().removesuffix("s"))
            return (value, rest, scale) if scale else (value, words, 1)
    return latex, "", 1


def units_conflict(first: str, second: str) -> bool:
    """Whether both name a measure, and not the same one. A missing or unknown unit conflicts with nothing."""
    one, other = _measure(first), _measure(second)
    return bool(one and other and one != other)


def may_restate(first: tuple[Fraction | None, str], second: tuple[Fraction | None, str]) -> bool:
    """Whether two numbers with conflicting units can be one amount: 90 minutes and 1.5 hours, but not 2 and 30."""
    (one, unit), (other, other_unit) = first, second
    is_rate = re.search(r"/|\bper\b", f"{unit} {other_unit}") is not None
    unit, other_unit = _measure(unit), _measure(other_unit)
    if is_rate or ({unit, other_unit} & {"ml", "L"} and {unit, other_unit} & {"cm", "m"}):
        return True  # These have no entry in the table.
    sizes = next((sizes for sizes in _SIZES if unit in sizes and other_unit in sizes), None)
    if sizes is None or not one or not other:
        return sizes is not None or unit.startswith("base ")
    ratio = Fraction(sizes[other_unit] / sizes[unit])  # Its square is for areas, and its cube for volumes.
    return any(abs(other * ratio**power / one - 1) < 0.1 for power in (1, 2, 3))


def _measure(unit: str) -> str:
    if unit.startswith(("base ", "mod ")):
        return unit
    word = re.match(r"(?:square |cubic |sq )?([a-z]*)", unit.lower().replace(".", ""))
    name = word[1] if word else ""
    return "" if name == "in" and " " in unit else _CANONICAL.get(name) or _CANONICAL.get(name.removesuffix("s"), "")
