"""The options that say which episodes an evaluation has, and where they are played."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast, get_args

from sandloop.core.options import Settings, check_choice, option, whole_and_positive
from sandloop.core.settings import EvalMode

JOBS = 8


def _modes(given: str | Iterable[str]) -> tuple[EvalMode, ...]:
    listed = re.findall(r"[^,\s]+", given) if isinstance(given, str) else given
    names = [name.lower() for name in listed]
    for name in names or [""]:
        check_choice(name, EvalMode, "--modes")
    return tuple(cast(EvalMode, mode) for mode in get_args(EvalMode) if mode in names)


@dataclass(frozen=True, slots=True)
class EvalSettings(Settings):
    modes: tuple[EvalMode, ...] | None = option(
        None,
        "LIST",
        "Of sandbox and plain; or solution and untouched, which check the tasks themselves with no model. "
        "[default: sandbox,plain, or sandbox for Harbor tasks]",
        typed=str,
        read=_modes,
    )
    repeats: int | None = option(
        None, "N", "Runs of each row in each mode. [default: 1, or the benchmark's]", check=whole_and_positive
    )
    limit: int | None = option(None, "N", "Only the first N rows.", check=whole_and_positive)
    by: str | None = option(None, "COLUMN", "Also give a result for each value of this column.")
    jobs: int | None = option(
        None, "N", f"Runs at once. [default: {JOBS} a machine]", flags=("-j", "--jobs"), check=whole_and_positive
    )
    ray: str | None = option(None, "ADDRESS", "Run on this Ray cluster, or on `local`.")
