"""Many evaluations side by side: a line for each, with its scores and its differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandloop.evals.analysis.compare import pairings
from sandloop.evals.analysis.summary import ModeTally, result_of, tally, tally_groups
from sandloop.store.evaluation import read_lines, read_settings
from sandloop.store.summary import Difference, ModeSummary

WHOLE = "All"  # In place of a group's name.


@dataclass(frozen=True, slots=True)
class Standing:
    """One evaluation, or one of its groups."""

    folder: str
    model: str
    data: str
    scorer: str
    group: str | None
    modes: dict[str, ModeSummary]
    difference: Difference | None  # Sandbox less plain.
    baseline: str | None  # The first folder that has the same scorer and some of the same problems.
    against_baseline: dict[str, Difference]  # By mode.


def standings(folders: Sequence[Path], by: str | None = None) -> list[Standing]:
    """Group by group, and the whole last."""
    settings = [read_settings(folder) for folder in folders]
    wholes = [tally(read_lines(folder)) for folder in folders]
    groups = [tally_groups(folder, by) if by else {} for folder in folders]

    def baseline_of(at: int) -> int | None:
        alike = (other for other in range(at) if settings[other]["scorer"] == settings[at]["scorer"])
        return next((other for other in alike if _shared(wholes[other], wholes[at])), None)

    baselines = list(map(baseline_of, range(len(folders))))

    def standing(at: int, group: str | None, tallies: Sequence[Mapping[str, ModeTally]]) -> Standing:
        result, base = result_of(tallies[at]), baselines[at]
        against = {} if base is None else _shared(tallies[base], tallies[at])
        named = str(folders[at]), settings[at]["model"], settings[at]["data"], settings[at]["scorer"], group
        return Standing(*named, result.modes, result.difference, None if base is None else str(folders[base]), against)

    names = dict.fromkeys(name for each in groups for name in each)
    parts = [(name, [each.get(name, {}) for each in groups]) for name in names]
    return [
        standing(at, name, tallies)
        for name, tallies in (*parts, (WHOLE if by else None, wholes))
        for at in range(len(folders))
        if tallies[at]
    ]


def _shared(first: Mapping[str, ModeTally], second: Mapping[str, ModeTally]) -> dict[str, Difference]:
    return {mode: pairing.difference for mode, pairing in pairings(first, second).items() if mode in second}
