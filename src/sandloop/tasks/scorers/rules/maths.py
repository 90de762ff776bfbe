"""Scorers for mathematics. `math-verify` decides, in a process of its own, since an answer can make it run for ever."""

import re
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from sandloop.tasks.scorers.functions.pool import Pool, TooSlowError
from sandloop.tasks.scorers.rules.extract import boxed, final_answer, labelled, offered
from sandloop.tasks.scorers.rules.notation import FUNCTIONS, as_latex, bound_in_words, marked_up, simple_fractions
from sandloop.tasks.scorers.rules.text import exact

CPU_SECONDS = 5  # For one answer. Processor time, so that a busy machine gives the same scores as an idle one.
TOLERANCE = 0.01  # Of the `number` scorer, as a share of the ground truth.

_TAIL = 4_000  # Characters searched for an answer that is neither boxed nor labelled.
_INTEGER = re.compile(r"\$(-?(?:\d{1,100}|[1-9]\d{0,2}(?:,\d{3}){1,30}))(?:\.0*)?\$")
_STATEMENT = re.compile(r"(?s:\$\$.*?\$\$|\\\[.*?\\\])|.+")  # A displayed formula, or one line.
_DELIMITED = re.compile(r"\A(?:\$\$?|\\[(\[])\s*+(.*?)\n?(?:\$\$?|\\[)\]])\Z", re.DOTALL)
_COMMAND = re.compile(
    rf"\\(?:begin|end)\{{\w+\}}|\\[A-Za-z]+|(?<![a-z])(?:{FUNCTIONS}|cbrt|inf|(?:math|numpy|sympy)(?=\.))\b"
)
_WORD = re.compile(r"[^\W\d_]{3}|[\u3040-\ud7af]|\b(?:is|or|so|to|of|it|no)\b", re.IGNORECASE)
_PLAIN = str.maketrans("−–０１２３４５６７８９．⩾≧⩽≦＞＜ⅈ𝑖⁄", "--0123456789.≥≥≤≤><ii/")
_ACCOUNTANTS = re.compile(r"\(\$?[\d.]+\)|\(\$?\d{1,3}(?:,\d{3})+\.\d+\)|[\d.,]+-")
_IN_WORDS = re.compile(r"\$[^$]+\$|(?<![\w.])-?\d(?:\d|,(?=\d{3}\b))*(?:[./]\d+)?")
_LAYOUT = re.compile(r"\\(?:left|right|[,;! ])|(?<!\d)\s|\s(?!\d)|\$|(?<=\\)[dt](?=frac)")
_FRACTION = re.compile(r"^(-?)\\frac\{(\d+)\}\{(\d+)\}")
_NUMBER = re.compile(r"(-?\d{1,100}(?:,\d{3}){0,30}(?:[./]\d{1,100})?)(?:\\text\{[^{}]*\})?")
_PLACEHOLDERS = {"n/a", "na", "n.a.", "nan", "null", "tbd", "-", "--", "—", "?"}
_verifier = Pool(Path(__file__).with_name("verifier.py"), "agree", CPU_SECONDS)


def math(answer: str, truth: str) -> float:
    """1 if the final answer equals the ground truth, as a number, an expression, a set or an equation."""
    return _compare(answer, truth, 0)


def number(answer: str, truth: str) -> float:
    """As `math`, and also 1 for a number within 1% of the ground truth: for measured and rounded quantities."""
    return _compare(answer, truth, TOLERANCE)


def stated(answer: str) -> str:
    """The final answer: the value of a number or a fraction, and any other formula as it is written."""
    given = _final(answer)
    if not (given.startswith("$") and given.count("$") == 2 and given.endswith("$")):  # Words around it.
        found = _IN_WORDS.findall(given) or [given]
        given = found[0 if given.startswith("Answer:") else -1]
    given = _LAYOUT.sub("", given.rpartition("=")[2] if given.count("=") == 1 else given)
    with suppress(ValueError, ZeroDivisionError):
        if number := _NUMBER.fullmatch(_FRACTION.sub(r"\1\2/\3", given)):
            return str(Fraction(number[1].replace(",", "")))
    return given


def check_truth(truth: str) -> None:
    """Raise `ValueError` for a ground truth that would be misread."""
    if truth.lower() in _PLACEHOLDERS:
        raise ValueError("that stands for a missing value; fill it in, or remove the row")
    if _ACCOUNTANTS.fullmatch(truth):
        raise ValueError("that may be a negative number as accountants write it; write it as in -3, or 3")


def is_formula(text: str) -> bool:
    """Whether a text is mathematics alone, with no words around it."""
    return "\n" not in text and not _WORD.search(_COMMAND.sub(" ", text))


def _compare(answer: str, truth: str, tolerance: float) -> float:
    given, wanted = _final(answer), _final(truth, formula=True)
    if not given.strip("$ "):
        return 0.0
    if given == wanted or (not is_formula(wanted) and exact(answer, final_answer(truth))):
        return 1.0
    integers = [_INTEGER.fullmatch(text) for text in (given, wanted)]
    values = [int(found[1].replace(",", "")) for found in integers if found]
    if len(values) == 2 and not tolerance:
        return float(values[0] == values[1])
    try:
        return float(_verifier.call(given, wanted, tolerance))
    except TooSlowError:
        return 0.0


def _final(text: str, *, formula: bool = False) -> str:
    """The part of a text that holds its answer: a formula between dollar signs, or else words to search."""
    text = simple_fractions(offered(text).replace("\\$", "").translate(_PLAIN).strip())
    box, label = boxed(text), labelled(text)
    part = box or (label and _STATEMENT.findall(label)[0]) or text
    bare = _DELIMITED.sub(r"\1", part.lstrip("*` \n").rstrip("*`. \n")).lstrip("$€£")
    bare = bound_in_words(bare) or bare
    if "$" in bare or not (box or formula or is_formula(bare)):
        return marked_up(f"Answer: {part[:_TAIL]}" if label else part[-_TAIL:])
    return f"${as_latex(bare)}$"
