"""The options that say how tasks are read and graded, and what they may cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sandloop.core.options import Settings, option, positive

NOT_FOR_TRAINING = ("base_url", "extra_body", "max_cost", "prune_at", "tools", "mcp", "schema", "publish", "keep")
ScorerOption = str | Callable[..., Any] | None


def _roles(given: Any) -> tuple[str, ...]:
    from sandloop.tasks.sources.roles import read_roles

    return read_roles(given)


@dataclass(frozen=True, slots=True)
class DataSettings(Settings):
    column: tuple[str, ...] = option(
        (),
        "ROLE=NAME",
        "The data's own name for a column, as in question=Problem. Repeatable.",
        typed=list[str],
        read=_roles,
    )
    budget: float | None = option(
        None, "DOLLARS", "Stop when all of it has cost this much. It can be resumed.", check=positive
    )


@dataclass(frozen=True, slots=True)
class Scoring(Settings):
    scorer: ScorerOption = option(
        None,
        "NAME",
        "exact, math, number, choice, f1, rouge-l, ifbench, judge, paper or FILE.py:FUNCTION. "
        "[default: what the ground truths call for]",
        typed=str,
    )
    judge: str | None = option(None, "PROVIDER:NAME", "A model that grades the answers.")
    judge_base_url: str | None = option(None, "URL", "The address of the judge's server.")
