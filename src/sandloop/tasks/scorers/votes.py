"""Which answers say the same, for a majority vote. It goes by what the scorer reads, and never by the ground truth."""

from sandloop.core.text.digests import digest
from sandloop.tasks.scorers.rules import choice, maths, paper, text
from sandloop.tasks.task import Task


def vote_of(answer: str, row: Task, scorer: str) -> str:
    """A digest of the final answer. Empty if there is none."""
    scorer = (paper.route(row) or scorer) if scorer == "paper" else scorer
    letters = choice.chosen(answer, row.options) if row.options or scorer == "choice" else None
    said = "".join(sorted(letters)) if letters else (maths if scorer in ("math", "number") else text).stated(answer)
    return said and digest(said)[:12]
