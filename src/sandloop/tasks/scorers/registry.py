"""Scorers by name."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.text.reasoning import visible
from sandloop.core.text.wording import as_text
from sandloop.tasks.scorers.functions.own import file_scorer, function_scorer, needs_the_sandbox
from sandloop.tasks.scorers.rules import choice, maths, paper, text
from sandloop.tasks.scorers.rules.ifbench.check import ifbench, read_instructions
from sandloop.tasks.scorers.rules.ifbench.english import load_nltk
from sandloop.tasks.scorers.scorer import Scorer
from sandloop.tasks.task import Task

_BOXED = r"Give the final answer in \boxed{}."
_BRIEF = 'End with a line "Answer: ..." that gives the answer alone, in as few words as possible.'
_LETTER = 'End with a line "Answer: ..." that gives the letter of your choice.'


def truths(row: Task) -> list[str]:
    return row.ground_truth if isinstance(row.ground_truth, list) else [as_text(row.ground_truth)]


def _best(name: str, compare: Callable[[str, str], float], instruction: str = "") -> Scorer:
    """A scorer that gives the best score over a row's right answers."""

    def check(row: Task) -> None:
        if isinstance(row.ground_truth, dict):
            raise ValueError(f"the {name} scorer needs a text, or a list of texts")
        if compare in (maths.math, maths.number):
            for truth in truths(row):
                maths.check_truth(truth)

    def score(answer: str, row: Task) -> float:
        with suppress(ValueError):
            if row.options:  # The model has seen letters, so it may answer with one.
                meant, texts = row.options.meant(row.ground_truth), row.options.by_letter
                return max(_score_choice(answer, row), *(compare(answer, texts[letter]) for letter in meant))
        return max(compare(answer, truth) for truth in truths(row))

    return Scorer(name, score, check, lambda row: instruction)


def _letters(row: Task) -> set[str]:
    return row.options.meant(row.ground_truth) if row.options else choice.read_letters(", ".join(truths(row)))


def _score_choice(answer: str, row: Task) -> float:
    return choice.agreement(choice.chosen(answer, row.options), _letters(row))


def _check_instructions(row: Task) -> None:
    read_instructions(row.ground_truth)
    load_nltk()  # Now, so that a failed download is known before any run is paid for.


def _routed(row: Task) -> Scorer:
    name = paper.route(row)
    return SCORERS[name] if name else _OPEN_QUESTION


def _score_routed(answer: str, row: Task) -> float:
    score = _routed(row).score
    assert score
    return score(answer, row)


VERIFIER = Scorer("verifier", needs_the_sandbox)  # Where every row brings its own.
_OPEN_QUESTION = _best("paper", paper.open_question)
SCORERS = {
    scorer.name: scorer
    for scorer in (
        _best("exact", text.exact, _BRIEF),
        _best("math", maths.math, _BOXED),
        _best("number", maths.number, _BOXED),
        Scorer("choice", _score_choice, _letters, lambda row: _LETTER),
        _best("f1", text.f1, _BRIEF),
        _best("rouge-l", text.rouge_l),
        Scorer("ifbench", lambda answer, row: ifbench(visible(answer), row.ground_truth), _check_instructions),
        Scorer("judge", None),
        Scorer("paper", _score_routed, lambda row: _routed(row).check(row), lambda row: _routed(row).instruction(row)),
    )
}


def load_scorer(scorer: str | Callable[..., Any]) -> Scorer:
    """The scorer for a name, for `FILE.py:FUNCTION`, or for a function of the user's."""
    if callable(scorer):
        return function_scorer(scorer)
    if found := SCORERS.get(scorer.strip().lower().replace("_", "-")):
        return found
    file, _, function = scorer.rpartition(":")
    if not file.endswith(".py") or not function:
        raise UsageError(f"there is no scorer {scorer!r}; use one of {', '.join(SCORERS)}, or FILE.py:FUNCTION")
    return file_scorer(Path(file).expanduser(), function)
