"""The paired differences between evaluations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from sandloop.core.errors import UsageError
from sandloop.evals.analysis.summary import ModeTally, paired, tally, tally_groups
from sandloop.store.evaluation import read_lines, read_settings
from sandloop.store.summary import Difference

_NO_SETTINGS = ("differences", "refused", "canary", "spent", "budget", "by", "command")  # They bear on no score.


@dataclass(frozen=True, slots=True)
class Pairing:
    """Two evaluations in one mode, on the problems that both have scored."""

    a: float
    b: float
    difference: Difference  # B less A.
    unpaired: int  # Problems that only one of them has scored.


@dataclass(frozen=True, slots=True)
class Comparison:
    modes: dict[str, Pairing]
    changed: list[str]  # The settings that differ.
    groups: dict[str, dict[str, Pairing]] = field(default_factory=dict)  # As `modes`, for each value of `--by`.


def compare(a: Path, b: Path, by: str | None = None) -> Comparison:
    """B less A in each mode that both ran, or across modes if each ran only one.

    Problems are paired by their content, so the order and the ids of the rows do not matter.
    """
    settings_a, settings_b = read_settings(a), read_settings(b)
    if settings_a.get("scorer") != settings_b.get("scorer"):
        raise UsageError(
            f"{a} was scored by {settings_a.get('scorer')} and {b} by {settings_b.get('scorer')}, "
            "so their scores do not compare; evaluate both with one --scorer"
        )
    modes = pairings(tally(read_lines(a)), tally(read_lines(b)))
    if not modes and (settings_a.get("edition", 1) == 1) != (settings_b.get("edition", 1) == 1):
        raise UsageError(
            f"{a} and {b} have no scored problem in common. If they are of the same data, the one that an earlier "
            "release began showed the model no options or bytes, so evaluate that again in a new folder"
        )
    if not modes:
        raise UsageError(f"{a} and {b} have no scored problem in common; evaluate both on the same data")
    settings_a, settings_b = (
        {"edition": 1, **each, **dict.fromkeys(_NO_SETTINGS)} for each in (settings_a, settings_b)
    )
    changed = [name for name in {**settings_a, **settings_b} if settings_a.get(name) != settings_b.get(name)]
    before, after = (tally_groups(folder, by) if by else {} for folder in (a, b))
    return Comparison(modes, changed, {name: pairings(before[name], after[name]) for name in before if name in after})


def pairings(first: Mapping[str, ModeTally], second: Mapping[str, ModeTally]) -> dict[str, Pairing]:
    sides = {mode: (mode, mode) for mode in first if mode in second}
    if not sides and len(first) == len(second) == 1:
        sides = {f"{after} less {before}": (before, after) for before, after in zip(first, second, strict=True)}
    modes = {}
    for name, (mode_a, mode_b) in sides.items():
        before, after = first[mode_a].scores(), second[mode_b].scores()
        if difference := paired(before, after):
            common = before.keys() & after.keys()
            means = (fmean(scores[problem] for problem in common) for scores in (before, after))
            modes[name] = Pairing(next(means), next(means), difference, len(before.keys() ^ after.keys()))
    return modes
