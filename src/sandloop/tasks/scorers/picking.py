"""Picks the scorer that a data set's ground truths call for, or says that none does."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable

from sandloop.core.errors import UsageError
from sandloop.tasks.scorers.registry import SCORERS, truths
from sandloop.tasks.scorers.rules import maths
from sandloop.tasks.scorers.rules.extract import final_answer
from sandloop.tasks.scorers.scorer import Scorer
from sandloop.tasks.sources.roles import CHOICE_COLUMNS
from sandloop.tasks.sources.tables import column_name, is_blank
from sandloop.tasks.task import Task

_DATE = re.compile(r"\d+([-/.:])\d+\1\d+|\d\d?:\d\d$")
_ROUNDED = re.compile(r"\d ?(?:\\times|\\cdot|×|x) ?10\^|\d[eE][-+]?\d")
_OPERATOR = re.compile(r"(?<=[\d)]) ?(?:[-+*/×÷x]|\\times|\\div|\\cdot) ?(?=[\d(])")
_ASKS_FOR_A_WAY = re.compile(
    r"(?i:expression|equation|operat(?:ions|ors)|arithmetic|each \w* ?(?:exactly |only )?once)|\+,? ?-,? ?[*×]"
)
_ASKS_TO_REACH = re.compile(
    r"(?i:equals?|equal to|make|reach|obtain|get|into|target(?: number)?(?: is| of)?|to)[: =]+(-?\d+)"
)
_SEQUENCE = re.compile(r"\[*-?\d+(?:\.\d+)?(?:(?:[\s\][]++|,(?!\d{3}\b)|[;|])++-?\d+(?:\.\d+)?){2,}\]*")
_CODE = re.compile(
    r"^ *(?:def \w+\(|class \w+[:(]|function \w*\(|#include|import \w+$|```\w)|^ +return\b|\)(?: ?\{|;)$"
    r"|\A(?:SELECT\s(?s:.{1,2000}?)\sFROM"
    r"|(?i:select\s.{1,2000}?\sfrom\s\w+(?:;|\s(?:where|join|(?:group|order) by)\s)"
    r"|select\s\w*[(*].{0,2000}?\sfrom\s))",
    re.MULTILINE,
)
_OWN = "name a function that checks an answer with --scorer FILE.py:FUNCTION"
_UNFIT = {
    "puzzle": f"the rows are arithmetic puzzles, which have many right answers; {_OWN}",
    "code": f"the ground truths are code, which can be right in many wordings; {_OWN}",
    "object": f"the ground truths are JSON objects, which no built-in scorer reads; {_OWN}",
    "sequence": "the ground truths are lists of numbers; give --scorer exact if their order counts, --scorer math if "
    "it does not, or --scorer FILE.py:FUNCTION",
}


def pick_scorer(rows: Iterable[Task], *, guess: bool = False) -> tuple[Scorer, str]:
    """The scorer that the ground truths call for, and the reason. Where none fits it refuses, unless it may `guess`."""
    kinds: Counter[str] = Counter()
    lengths, stray = [], ""
    for row in rows:
        shown = _kinds(row)
        kinds.update(shown)
        if not guess and not row.options and (unread := _unread_options(row)):
            raise UsageError(
                f"{row.where} has {unread!r} in a form that cannot be shown to the model; write it as in "
                """["red", "green"] or "A. red B. green", or name a --scorer to go on without it"""
            )
        if not stray and "formula" not in shown:
            stray = f" (though not {truths(row)[0][:40]!r} in {row.where})"
        lengths.append(len(truths(row)[0].split()))
    # By most rows, not all: a stray one is then named by its line, and does not quietly change the scorer.
    most = {kind for kind, count in kinds.items() if count >= 0.8 * len(lengths)}
    if not guess and not most & {"typed", "rules", "options"}:
        for kind, problem in _UNFIT.items():
            if kinds[kind] > len(lengths) / 2:
                raise UsageError(f"no scorer is sure to fit, since {problem}")
    choices = [
        ("paper", "typed" in most, "the rows have a qa_type"),
        ("ifbench", "rules" in most, "the ground truths are IFBench instructions"),
        ("choice", "options" in most, "the rows have options"),
        ("choice", "letters" in most, "the ground truths are option letters"),
        (
            "number",
            "formula" in most and kinds["rounded"] >= len(lengths) / 10,
            f"the ground truths are rounded numbers{stray}",
        ),
        ("math", "formula" in most, f"the ground truths are numbers or formulas{stray}"),
        ("exact", max(lengths, default=0) <= 1, "the ground truths are single words"),
        ("f1", statistics.median(lengths or [0]) <= 8, "the ground truths are short texts"),
        ("rouge-l", True, "the ground truths are long texts (--judge MODEL would grade their meaning)"),
    ]
    return next((SCORERS[name], reason) for name, fits, reason in choices if fits)


def _kinds(row: Task) -> list[str]:
    whole = ", ".join(truths(row))
    truth = final_answer(truths(row)[0])
    signs = {
        "typed": "qa_type" in row.extra,
        "rules": "instruction_id_list" in whole,
        "letters": re.fullmatch(r"\(?[A-J]\)?\.?(?: ?, ?\(?[A-J]\)?)*", whole, re.IGNORECASE),
        "formula": maths.is_formula(truth) and re.search(r"[\d\\+^=]| - ", truth) and not _DATE.match(truth),
        "rounded": _ROUNDED.search(truth),
        "options": row.options and (len(truth) <= 2 or _names_an_option(row)),
        "puzzle": _is_unworked(truth) or _is_a_target(row, truth),
        "code": _CODE.search(truths(row)[0]),
        "object": re.match(r'\[?\s*\{\s*["\']', whole),
        "sequence": _SEQUENCE.fullmatch(truth),
    }
    return [kind for kind, shown in signs.items() if shown]


def _names_an_option(row: Task) -> bool:
    try:
        return bool(row.options.meant(row.ground_truth))
    except ValueError:
        return bool(row.options.readings(truths(row)[0]))


def _is_unworked(truth: str) -> bool:
    """Whether a ground truth is a sum such as `(6 - 2) * 3`. Compared by value, the bare 12 would pass for it."""
    operators = [operator.strip() for operator in _OPERATOR.findall(truth)]
    is_label = set(operators) in ({"-"}, {"/"}, {"x"}, {"×"}) and (len(operators) == 1 or " " not in truth)
    return bool(operators and not is_label and re.fullmatch(r"[\d\s().=]+", _OPERATOR.sub("", truth)))


def _is_a_target(row: Task, truth: str) -> bool:
    """Whether the question gives the ground truth itself, and asks for a way to reach it."""
    return truth in _ASKS_TO_REACH.findall(row.question) and bool(
        _ASKS_FOR_A_WAY.search(row.question) or {"nums", "numbers"} & row.extra.keys()
    )


def _unread_options(row: Task) -> str | None:
    """The column with options that could not be read, where the ground truth points to one of them."""
    named = (key for key, value in row.extra.items() if column_name(key) in CHOICE_COLUMNS and not is_blank(value))
    listed = (key for key in named if column_name(key) == "choices" or re.search(r"[|;,\n]", str(row.extra[key])[:999]))
    points = re.fullmatch(r"[A-Za-z]|\d", truths(row)[0])
    return next((key for key in listed if isinstance(row.extra[key], str | list)), None) if points else None
