"""The clause after a yes or a no, which may only say it again ("No, it cannot") or may add to it ("No, Bob wins")."""

import re

REPLY = r"(?i:(yes|no), (?!.*\b(?:yes|no|or|but|maybe|if|unless|wait)\b)([a-z']+(?: [a-z']+)+))"
"""The yes or no, and its clause. A hedge does not match."""

_REASON = re.compile(r"\b(?:because|since|as|so)\b.*")
_NEGATION = re.compile(r"\b(?:not|never|cannot|impossible|(?:ca|wo)n't)\b|n't\b")
_FILLER = re.compile(
    r"a|an|the|such|it|he|she|they|we|you|there|this|that|these|is|are|be|can|could|do|does|will|has|have"
    r"|always|indeed|possible|exists?|(?:it|that|there)'s"
)


def claims_conflict(first: str, second: str) -> bool:
    """Whether both clauses add something, and not the same thing. One may leave out words that the other has."""
    if not first or not second:
        return False
    first, second = _REASON.sub("", first), _REASON.sub("", second)
    shorter, longer = sorted((_words(first), _words(second)), key=len)
    if not shorter:
        return False
    if bool(_NEGATION.search(first)) != bool(_NEGATION.search(second)):
        return True
    in_order = iter(longer)
    return not all(word in in_order for word in shorter)


def _words(clause: str) -> list[str]:
    """Filler is in lower case, so that a player called `A` stays."""
    return [word.casefold() for word in _NEGATION.sub("", clause).split() if not _FILLER.fullmatch(word)]
