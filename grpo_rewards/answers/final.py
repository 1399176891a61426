"""Finding the final answer of a worked math solution."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from grpo_rewards.answers.claims import REPLY
from grpo_rewards.answers.statements import MAX_CHARS, Statement, markers, statements
from grpo_rewards.answers.units import CHANGES_THE_VALUE
from grpo_rewards.answers.values import MAX_ANSWER_CHARS, Answer, read_answer

# GSM8K's marker, but not a Markdown heading.
_MARKERS = markers(
    r"\#\#\#\#(?=\s?\*{0,2}[-$\\\d]\S{0,60}(?:(?<![.)])(?:\ (?-i:[a-z]{1,20})){1,4}\.?)?[\ \r]{0,3}(?:\n|\Z))"
)
_MATH = r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<!\\)\$[^$\n]+\$(?!\d)"
_SENTENCE_PART = re.compile(
    rf"{_MATH}|(?P<end>\n|(?<!\\)[.!?](?=[\s*]|\Z)|。"
    r"| \([a-z]{2,}[ .,]|[,;]? (?:because|since|which|as|so)\b|, (?:the|an?) [a-z]{2})",
    re.DOTALL,
)
_QUANTITY = re.compile(rf"{_MATH}|(?<![\w.])[-−–]?(?:\\?\$)?\d(?:[\d,./:]*\d)?(?:%| \w+illion| thousand)?(?![\w^])")
_DENIAL = re.compile(
    rf"{CHANGES_THE_VALUE.pattern}|\b(?:never|between|divisible|multiple|twice|factorial)\b|n't"
    r"|# (?:squared|cubed|pi\b)|\b(?:over|under|above|below|double|triple) #|[+^<>\\√π×]| - "
)
_BETWEEN_BOXES = re.compile(
    r"(?:[\s$*.]|\\[()\[\] ,;]|\\q?quad|\\text\{|\}|(?P<joint>[,;]|\b(?:and|or|maybe|perhaps|possibly)\b))*+"
    r"(?:[a-zA-Z](?:_\{?\w\}?)? ?= ?)?"
)
# Only a bare integer or a word of doubt, since "or 1.5 hours" and "or 25%" say the same thing again.
_ALTERNATIVE = re.compile(
    r"(?i)(?:[\s$*.,(]|\\[)\]])*+or(?P<doubt>,? (?:maybe|perhaps|possibly),?)? (?:[$*]|\\\()*"
    r"(?P<value>-?\d+(?(doubt)(?:[./]\d+)?))(?(doubt)|(?:[$*)]|\\\))*(?:\.?\s*(?:\n|\Z)|\. ))"
)
_CONCLUSION = re.compile(r"(?is)(?!.*\b(?:or|if|maybe)\b).*\b(?:so|therefore|thus|hence|is|equals)\b")
_RETRACTION = re.compile(r"(?i)\b(?:oops|sorry|correction|(?:my|made a) mistake|(?:is|was) wrong|(?:wait|hmm),? no)\b")

_ONLY_VARIABLES = re.compile(r"[-+ a-z]+")
_NAMED = re.compile(r"(?<![\w\\])[a-z] ?= ?\Z")
_LETTER = re.compile("[A-Z]")

_read = lru_cache(maxsize=4096)(read_answer)


def final_answer(text: str, *, is_gold: bool = False) -> Answer | None:
    """The last answer that a text gives, or the text itself if it is nothing but an answer.

    A passing remark ("the answer is about 0.33", "the answer is correct") replaces a box only if that was retracted.
    An alternative that follows the answer makes it a list. Not so in a gold, where that is a root to be discarded.
    """

    def with_alternative(answer: Answer | None, end: int) -> Answer | None:
        other = None if is_gold else _ALTERNATIVE.match(text, end, end + 100)
        if answer is None or other is None or not (other["doubt"] or re.fullmatch(r"-?\d+", answer.source)):
            return answer
        return _whole(f"{answer.source}, {other['value']}")

    remark_start = 0
    remark: Answer | None = None
    words: Answer | None = None
    found = statements(text, _MARKERS)
    for statement in found:
        if statement.kind == "open_box":
            return remark
        if statement.kind == "box":
            if remark and _RETRACTION.search(text, statement.end, remark_start):
                return remark
            return with_alternative(_boxes(text, statement, found), statement.end)
        is_tag = statement.kind == "tag"
        said = statement.body if is_tag else _sentence(statement.body)
        answer = _whole(said)
        if said and not is_tag:
            answer = with_alternative(answer, text.find(said, statement.end, statement.end + MAX_CHARS) + len(said))
        if answer is not None and not is_tag and all(value.is_words for value in answer.values()):
            words = words or answer
            continue
        is_final = is_tag or text[max(0, statement.start - 6) : statement.start].lower() == "final "
        if answer is not None and (is_final or not (answer.unit or _ONLY_VARIABLES.fullmatch(answer.latex))):
            return answer if is_tag else remark or _with_value(text, answer, found)
        if remark is None:
            remark, remark_start = answer or _only_quantity(said) or _concluded(said), statement.start
        if is_tag and remark:
            return remark
    return remark or words or _whole(text.strip())


def _with_value(text: str, answer: Answer, earlier: Iterator[Statement]) -> Answer:
    """A boxed 12 followed by "the answer is (C)" is one answer, `(C) 12`."""
    box = next(earlier, None) if _LETTER.fullmatch(answer.latex) else None
    value = _boxes(text, box, earlier) if box and box.kind == "box" else None
    return (
        answer if value is None or _LETTER.fullmatch(value.label or value.latex) else replace(value, label=answer.latex)
    )


def _whole(text: str) -> Answer | None:
    answer = _read(text) if len(text) <= MAX_ANSWER_CHARS else None
    return None if answer is None or answer.is_prose else answer


def _sentence(text: str) -> str:
    beginnings = (text[: part.start()] for part in _SENTENCE_PART.finditer(text) if part["end"])
    said = next(beginnings, text)
    if said.strip(" *").lower() not in ("yes", "no"):
        return said
    with_clause = next(beginnings, text)  # In "No, the second player wins" the comma starts no aside.
    return with_clause if re.fullmatch(REPLY, with_clause.strip(" *")) else said


def _only_quantity(sentence: str) -> Answer | None:
    """The answer in "She earns $18 a day": the sentence's one bold, or else its only, number or formula."""
    bold = re.findall(r"\*\*([^*]+)\*\*", sentence)
    quantities = _QUANTITY.findall(" ".join(bold)) or _QUANTITY.findall(sentence)
    words = re.sub(r"#\W* (?:more|fewer) \w+ than", "#", _QUANTITY.sub("#", sentence))  # "5 more apples than Bob".
    is_denied = _DENIAL.search(words)
    return _whole(quantities[0]) if len(quantities) == 1 and not is_denied else None


def _concluded(text: str) -> Answer | None:
    """The answer in "She sells 9 eggs, so she makes $18" or "The value of $x$ is $12$"."""
    working = _CONCLUSION.match(text)
    return _only_quantity(text[working.end() :]) if working else None


def _boxes(text: str, last: Statement, earlier: Iterator[Statement]) -> Answer | None:
    """Boxes that follow each other are one list: all the roots of an equation, or a hedge."""
    boxes = [last]
    for box in earlier:
        first = boxes[-1]
        is_near = box.kind == "box" and 0 <= first.start - box.end < 60
        between = _BETWEEN_BOXES.fullmatch(text, box.end, first.start) if is_near else None
        if between is None or (not between["joint"] and re.search(r"[\n.]", between[0])):
            break
        boxes.append(box)
    names = [_NAMED.search(text, max(0, box.start - 5), box.start) for box in boxes]
    bodies = [box.body for box in boxes]
    if len(set(bodies)) > 1 or len({name[0] for name in names if name}) > 1:
        bodies = [name[0] + body if name else body for name, body in zip(names, bodies, strict=True)]
    joined = ", ".join(dict.fromkeys(reversed(bodies)))
    return _whole(joined)
