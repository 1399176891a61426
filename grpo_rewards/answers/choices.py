"""Which option a text chooses."""

import re

from grpo_rewards.answers.statements import MAX_CHARS, Statement, is_supposed, markers, statements

_MARKERS = markers(
    r"\b(?:correct|right|best|final|my|closest|appropriate|accurate|likely|selected|chosen)\ "
    r"(?:option|choice|letter|one|statement)\**+\ ?(?::|is\b)"
    r"|\b(?:I|we)(?:'ll|'d|\ will|\ would)?\ (?:choose|select|pick|go\ with)\b"
    r"(?!\ \S{1,9}\ as\ (?!(?:the|my|our)\ (?:\w{1,9}\ )?(?:answer|option|choice)))"
    r"|故选"
)
_MARKUP = re.compile(
    r"\\(?:text\w*|math\w*|boxed|fbox|left|right|q?quad|[()\[\] ,;!])|[*`${}\"“”✅✔✓👉]|(?<!\w)_+|_+(?!\w)"
)

# A capital on its own, unless it starts a name (D-glucose, E. coli, B cells) or is the word "A" or "I".
_CAPITAL = (
    r"(?![AI] (?!(?:because|since|as|is|and|or|but|which|with|for|given|due|based|seems|not|rather|here"
    r"|in|according|at|on|by|from|if|so|then|only|too|after|while|fits|matches)\b)[a-z])"
    r"[A-Z](?![\w+#^]|[-.'’]\w| ?=| cells?\b"
    r"|\. (?:coli|elegans|subtilis|thaliana|melanogaster|difficile|albicans|pylori|aureus|cerevisiae)\b)"
)
_SMALL = r"[a-z](?=[)\]]|[.,]? *(?:\n|\Z)|(?:,| or| and|/) ?[a-z]\b)"
_OPTION = rf"(?i:(?:option|choice|letter|answer)s?:? )?[(\['‘]? ?(?P<letter>{_CAPITAL}|{_SMALL})(?: ?[)\]'’])?"
_DOUBT = r"(?:maybe|perhaps|possibly|probably|also|else|even|alternatively|(?:it )?(?:could|might|may)(?: also)? be)"
_DISMISSED = r"(?!,? (?:is|are|was|would|does|has|can|cannot|isn't|doesn't)\b(?! (?:also|too)\b))"

_FIRST = re.compile(rf"[-•#> ]*(?i:either |both )?{_OPTION}")
_JOINED = re.compile(rf" ?(?:(?:[,;/&+|]|\(?\b(?i:or|and|but|as well as|{_DOUBT})\b) ?)++(?>{_OPTION}){_DISMISSED}")
_RUN = re.compile(r"(?:[.:] (?P<letter>[A-Z])){2,}\.?")
_OFFERED = re.compile(rf"(?:\b(?i:or|{_DOUBT}),? )+(?![a-z]\b)(?>{_OPTION})")
_LABELLED = re.compile(rf"(?:[,;]| and) \(?(?P<letter>[A-Z])[.):]{_DISMISSED} \S")
_SINGLED_OUT = re.compile(
    r"\b(?:(?:most (?:likely|probable|appropriate|suitable|accurate)|best(?!-)|\w+ statement)\b[^.,;\n]{0,60} is:?"
    rf"|I(?:'d| would) say) (?=\(?[A-Z](?:[.)]|\Z))(?>{_OPTION})"
)
_WIDE = {code: code - 0xFEE0 for code in (*range(ord("Ａ"), ord("Ｚ") + 1), *map(ord, "（）"))}
_ANY_CAPITAL = re.compile(r"(?<![\w°])[A-Z]\b")
_LISTED = re.compile(rf"^[-•#> ]*(?:\d+\. )?(?>{_OPTION})(?:(?<=[)\]])|[.:]| [-–—]| *$)", re.MULTILINE)
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*|\\textbf\{([^{}\n]{1,200})\}")
_PRAISED = re.compile(
    rf"(?<![\w°])(?>{_OPTION}) is (?:the (?:\w+ ){{0,2}}(?:answer|option|choice)|correct|right"
    r"|(?:the )?best(?=\.|\Z))\b(?! (?:only|if)\b)"
)
_CONCLUDED = re.compile(
    r"\b(?i:it(?:'s|’s| is| must be| should be)|so|thus|hence|therefore|actually|rather|instead|mean|wait|correction"
    rf"|(?:corresponds to|matches|(?:which|that|this) is)(?= option| choice)|\w+(?= \(option))"
    rf"[,:]? (?:\((?=option))?(?>{_OPTION})"
    r"(?: is (?:correct|right))?(?:,? (?:because|since) [^.]*)?[.!]?\Z"
)
_SECOND_THOUGHT = re.compile(r"(?i)\b(?:wait|actually|but|however|no|hmm|sorry|correction|instead|mistake|re\w+ing)\b")
_SET_ASIDE = re.compile(
    r"\b(?:too|not|wrong|incorrect|than|unlike|would|instead of)\b[^.,;]{0,60}\(option [A-Z]\)[.!]?\Z"
)
_BOLD_ENDING = re.compile(rf"(?:\bis|\bbe|[,:]) \*\*(?>{_OPTION})\.?\*\*[.!]?\s*\Z")
_RIVAL = re.compile(r"(?<![\w°])\(?(?P<letter>[A-Z])\)?(?P<joint>,? (?:or|and)(?: maybe| perhaps)?| ?[,/&]?) ?\Z")


def chosen_letters(text: str) -> str:
    """The letters that the text's last answer names, sorted: none, one, or several for a hedge."""
    for statement in statements(text, _MARKERS):
        letters = _stated(text, statement)
        if letters or statement.kind == "tag":
            revised = _revision(text[statement.end :]) if statement.kind != "tag" else ""
            return revised or letters
    return _unannounced(text)


def _plain(text: str) -> str:
    text = re.sub("<([A-J])>", r"(\1)", _MARKUP.sub("", text))  # Other letters are placeholders, as in "<X>".
    return re.sub(r"[^\S\n]+", " ", text).translate(_WIDE).strip()


def _stated(text: str, statement: Statement) -> str:
    letters = _leading(_plain(statement.body))
    if statement.kind == "tag":
        return letters or _unannounced(statement.body)
    if letters and statement.kind == "box":
        after = _offered_next(_plain(text[statement.end : statement.end + 40]))
        return _sorted(_with_rival(letters, text, statement.start, "\\boxed"), after)
    return letters


def _offered_next(text: str) -> str:
    """The option in a text that starts with "or B"."""
    other = _JOINED.match(text) if re.match(r"(?i)[,( ]*or\b", text) else None
    return other["letter"] if other else ""


def _leading(text: str) -> str:
    """The option that a plain text starts with, and any that it offers beside it."""
    first = _FIRST.match(text)
    if first is None:
        return ""
    line, _, below = text[first.end() :].partition("\n")
    line, is_new_paragraph, below = line[:300], below.lstrip(" ").startswith("\n"), below.lstrip()
    # "A B" and "(A) (B)" are two options, but "(C) I" is an option and its text.
    twin = r"(?: ?\(?(?P<letter>[A-Z])\))+" if first[0].endswith(")") else r"(?: (?P<letter>[A-Z]))+"
    other = _JOINED.match(line) or _RUN.fullmatch(line) or re.fullmatch(rf"{twin}\.?", line)
    # Letters inside the option's own text, as in "D. Either A or B", are not offers.
    if other is None and (later := _OFFERED.search(line) or _LABELLED.search(line)):
        other = None if _ANY_CAPITAL.search(line, 0, later.start()) else later
    if other is None and (listed := _LISTED.match(below)):
        alike = below[listed.end("letter") :][:1].strip() == text[first.end("letter") :][:1].strip()
        explains = re.search(r"(?i)\b(?:wrong|incorrect|not|false)\b", below.partition("\n")[0])
        is_walk = is_new_paragraph and re.match(r".* \w", below) and (len(line) < 2 or listed["letter"] == "A")
        other = listed if alike and not explains and not is_walk else None
    return _sorted(first["letter"], other["letter"] if other else _offered_next(below))


def _with_rival(letters: str, text: str, start: int, markup: str) -> str:
    """Add an option that is offered just before `start`, as in "**A** or **B**"."""
    before = text[max(0, start - 40) : start].rpartition("\n")[2]
    rival = _RIVAL.search(_plain(before))
    return _sorted(letters, rival["letter"]) if rival and (markup in before or "or" in rival["joint"]) else letters


def _revision(after: str) -> str:
    """The option that replaces an announced one, given the text after the announcement."""
    after = after[-MAX_CHARS:].strip()
    line = after.rpartition("\n")[2]
    bold = _BOLD_ENDING.search(line)
    if bold and not re.search(
        r"(?i)\b(?:wrong|incorrect|distractor|tempting|common|not|other|if)\b|\*\*.*\*\*.*\*\*", line
    ):
        return bold["letter"].upper()
    if _SET_ASIDE.search(line):
        return ""
    stands_alone = line != after and re.fullmatch(rf"\**{_OPTION}[.*]*", line)
    return _closing(after) if stands_alone or _SECOND_THOUGHT.search(after) else ""


def _closing(text: str) -> str:
    """The option with which a text ends: alone on the last line, or after "so" or "it is"."""
    *earlier, last = _plain(text[-MAX_CHARS:]).split("\n")
    if concluded := _CONCLUDED.search(last):
        return concluded["letter"].upper()
    if not re.fullmatch(rf" ?{_OPTION}[.!]?", last):
        return ""
    above = re.fullmatch(rf" ?{_OPTION}[.,]?(?: or)? ?", next((line for line in earlier[::-1] if line.strip()), ""))
    return _sorted(_leading(last.strip()), above["letter"] if above else "")


def _unannounced(text: str) -> str:
    """The choice of a text that never says "answer". A walk through the options chooses none of them."""
    if closing := _closing(text):
        return closing
    tail = text[-MAX_CHARS:]
    plain = _plain(tail)
    if praised := [_with_rival(m["letter"], plain, m.start(), "") for m in _PRAISED.finditer(plain)]:
        return _sorted(*praised)
    is_walk = len({found["letter"] for found in _LISTED.finditer(plain)}) > 1
    for bold in reversed(list(_BOLD.finditer(tail))):
        before, after = tail[: bold.start()].rpartition("\n")[2], tail[bold.end() :]
        label = _plain(bold[1] or bold[2])
        is_item = is_walk and not before.strip("-•#>*.0123456789 ") and (after.strip() or _listed_once(label, plain))
        denied = re.search(r"(?i)(?:\bnot|n't(?: be)?|\bthan|\bout|\bunlike)(?: option)? \Z", before) or re.match(
            r" (?:is|are) (?:wrong|incorrect|not|false)\b", after
        )
        if not is_item and not denied and (letters := _leading(label)):
            return _with_rival(letters, tail, bold.start(), "**")
    opening = _plain(text[:MAX_CHARS])
    letters = _leading(opening)
    if len(letters) > 1 or (letters and _LISTED.match(opening) and not _opens_walk(letters, opening)):
        return letters
    singled_out = (found for found in _SINGLED_OUT.finditer(plain) if not is_supposed(plain, found.start()))
    return _sorted(*(_leading(plain[found.start("letter") :]) for found in singled_out))


def _listed_once(label: str, text: str) -> bool:
    """Whether a label appears only once as a list item, so that it is part of the list and not a verdict on it."""
    return sum(found["letter"] == _leading(label) for found in _LISTED.finditer(text)) < 2


def _opens_walk(letter: str, text: str) -> bool:
    """Whether a text that opens with option A goes on to list the other options in the same way."""
    return letter == "A" and "\n" not in text[:4] and any(m["letter"] == "B" for m in _LISTED.finditer(text))


def _sorted(*letters: str) -> str:
    return "".join(sorted(set("".join(letters).upper())))
