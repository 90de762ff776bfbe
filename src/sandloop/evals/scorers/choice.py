"""The scorer for multiple choice."""

import re
from collections import Counter

from sandloop.evals.scorers.extract import boxed, visible
from sandloop.evals.scorers.text import overlap_f1

_TAIL = 20_000  # Characters. A choice is stated near the end.
_MARKUP = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\b|\\[][()]|[{}$`_*]")
_JOINER = r"(?: ?[,;/&] ?(?:and |or )?| and | or )"
# Before a word, "A" and "I" are words themselves, unless that word could not follow them.
_LETTER = (
    r"(?:[(\[][A-Za-z][)\]]|(?<![\w'’-])"
    r"(?:[B-HJ-Z]|[AI](?! (?!is\b|and\b|or\b|because\b|since\b|as\b)[a-z])|[a-z](?=\) |[.)]? *+(?:\n|$)))"
    r"(?![\w'’+-]|\.\w))"
)
_LETTERS = rf"({_LETTER}(?:{_JOINER}{_LETTER}(?! (?:is|are|was|would|does)\b)){{0,9}})"
_ALONE = re.compile(rf"(?:(?i:options?|choices?) )?([(\[]?[A-Za-z][)\]]?(?:(?:{_JOINER}| )[(\[]?[A-Za-z][)\]]?)*)[.:]?")
_PRAISED = re.compile(rf"{_LETTERS} (?i:is (?:the )?(?:correct|right|best|answer)|are correct)\b")
# "Answer C would..." only names an option, and in "vitamin C is best" the letter is part of a name.
_STATED = re.compile(
    r"(?i:(?<!incorrect )(?<!wrong )(?:answers?(?! (?-i:\(?[A-HJ-Z]\b))"
    r"|\b(?:correct|best|right|final|my) (?:answers?|choices?|options?))\b"
    r"(?:[^.:\n]{0,60}?\b(?:is|are|be)\b)?|\bI(?: will| would|['’]ll|['’]d)? (?:choose|pick|select|go with))"
    rf"[\s:=—-]*+(?i:(?:clearly|therefore|thus|most likely|likely|probably|the|options?|choices?|letter) )*{_LETTERS}"
    r"|(?:(?<!\w )|(?=[(\[])|\b(?i:option|choice|answer|so|thus|therefore|hence|actually|that|think|only|but) )"
    + _PRAISED.pattern
)
_OPENING = re.compile(r"(?i:option )?\(?([A-Z])(?:[).:](?=\s)| [-–—] |\n)")
_LISTED = re.compile(r"^\W{0,3}([A-Z])[).:] ", re.MULTILINE)
_BOLD = re.compile(r"\*\*(?i:option )?\(?([A-Z])(?:[).:][^*\n]{0,200})?\*\*")
_MENTIONED = re.compile(
    r"\(([A-Z])\)|(?i:option|choice|answer(?! I\b)) ([A-Z])\b|\b(?:is|be|so|thus|therefore),? ([A-Z])\.?$"
)
_REJECTED_BEFORE = re.compile(r"(?:\bnot|n['’]t|rules? out|eliminates?|excludes?|than)(?: be)?(?: option)? ?$", re.I)
_REJECTED_AFTER = re.compile(r" ?(?:is|are|can be) (?:not|wrong|incorrect|false|ruled out|eliminated)", re.I)


def choice(answer: str, truth: str) -> float:
    """1 for the right letter. Where the truth lists several, the F1 of the two sets."""
    wanted, given = read_letters(truth), chosen(answer)
    return overlap_f1(Counter(given), Counter(wanted)) if len(wanted) > 1 else float(given == wanted)


def read_letters(truth: str) -> set[str]:
    """The letters of a ground truth such as `B`, `(b)`, `A, C` or `B. Paris`. Raises `ValueError` if it has none."""
    found = _ALONE.fullmatch(truth.strip()) or _OPENING.match(truth.strip())
    if not found:
        raise ValueError("the choice scorer needs an option's letter, or several with commas between them")
    return _letters(found[1])


def chosen(answer: str) -> set[str]:
    """The letters that an answer settles on, by the clearest sign that it gives; none if it gives no sign."""
    marked = visible(answer).strip()[-_TAIL:]
    text = _MARKUP.sub("", marked).strip()
    box = _MARKUP.sub("", boxed(marked) or "").strip()
    if found := _ALONE.fullmatch(box) or _OPENING.match(box) or _ALONE.fullmatch(text):
        return _letters(found[1])
    if stated := _last(_STATED, text) or _last(_PRAISED, text):
        return stated
    if found := _ALONE.fullmatch(text.rpartition("\n")[2].strip()):
        return _letters(found[1])
    if len(set(_LISTED.findall(text))) > 1:  # It goes through the options, so only one that stands out is a choice.
        bold = set(_BOLD.findall(marked))
        return bold if len(bold) == 1 else _last(_MENTIONED, _LISTED.split(text)[-1].partition("\n")[2])
    if (found := _OPENING.match(text)) and not _REJECTED_AFTER.match(text, found.end()):
        return _letters(found[1])
    return _last(_BOLD, marked) or _last(_MENTIONED, text) or set(_LISTED.findall(text))


def _last(pattern: re.Pattern[str], text: str) -> set[str]:
    """The letters of the last match that the words around it do not reject."""
    for found in reversed(list(pattern.finditer(text))):
        before = text[max(0, found.start() - 30) : found.start()]
        if not _REJECTED_BEFORE.search(before) and not _REJECTED_AFTER.match(text, found.end()):
            return _letters(next(group for group in found.groups() if group))
    return set()


def _letters(listed: str) -> set[str]:
    return set(re.findall(r"\b[A-Z]\b", listed.upper()))
