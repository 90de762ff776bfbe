"""The geometry of a training's curves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

_LABELS = {
    "reward": "Reward",
    "failed": "Episodes that failed",
    "limited": "Episodes that hit a limit",
    "turns": "Turns an episode",
    "varied": "Groups that varied",
    "entropy": "Entropy",
    "grad_norm": "Gradient norm",
}
_SHARES = ("failed", "limited", "varied")
_MOST_DOTS = 200

Metrics = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Curve:
    """Places are percentages, from the left and from the top."""

    name: str
    label: str
    last: str | None  # None if the last step has no value.
    levels: list[tuple[float, str]]
    steps: list[tuple[float, int]]
    lines: list[str]  # The points of each stretch between gaps.
    trend: str  # A running mean.
    dots: list[tuple[float, float, str]]
    gaps: list[tuple[float, int]]  # The steps that have no value.


def value_of(line: Mapping[str, Any], name: str) -> float | None:
    value = line.get(name)
    return float(value) if isinstance(value, int | float) and abs(value) < 1e100 else None


def window_of(count: int) -> int:
    """The number of steps that a mean is taken over."""
    return max(1, count // 10, min(3, count // 2))


def ticks(low: float, high: float, least: float = 0) -> list[float]:
    """A few round numbers that enclose the range, and are at least `least` apart."""
    if high - low <= 1e-9 * max(abs(low), abs(high), 1e-3):
        margin = abs(low) / 10 if abs(low) > 1e-9 else 0.1
        low, high = (max(0, low - margin) if low >= 0 else low - margin), high + margin
    rough = max((high - low) / 4, least)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    return [step * at for at in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def curves(metrics: Metrics) -> list[Curve]:
    return [_curve(metrics, name) for name in _LABELS if any(value_of(line, name) is not None for line in metrics)]


def _curve(metrics: Metrics, name: str) -> Curve:
    points = [(line["step"], value_of(line, name)) for line in metrics]
    known = [(step, value) for step, value in points if value is not None]
    values = [value for _, value in known]
    levels = ticks(min(values), max(values))
    first, last = min(step for step, _ in points), max(step for step, _ in points)

    def x(step: float) -> float:
        return round(100 * (step - first) / (last - first), 2) if last > first else 50

    def y(value: float) -> float:
        return round(100 * (levels[-1] - value) / (levels[-1] - levels[0]), 2)

    def shown(value: float, digits: int = 3) -> str:
        return f"{100 * value:.{digits}g}%" if name in _SHARES else f"{value:,.{digits if value < 1000 else 6}g}"

    window, sums = window_of(len(values)), [0, *accumulate(values)]
    means = (
        (step, (sums[end] - sums[max(0, end - window)]) / min(end, window)) for end, (step, _) in enumerate(known, 1)
    )
    stretches = (stretch for _, stretch in groupby(points, key=lambda point: point[1] is None))
    lines = (" ".join(f"{x(step)},{y(value)}" for step, value in each if value is not None) for each in stretches)
    steps = [round(step) for step in ticks(first, last, least=1) if first <= step <= last]
    return Curve(
        name,
        _LABELS[name],
        None if points[-1][1] is None else shown(points[-1][1]),
        [(y(level), shown(level, 6)) for level in levels],
        [(x(step), step) for step in steps or [first]],
        list(filter(None, lines)),
        " ".join(f"{x(step)},{y(mean)}" for step, mean in means) if window > 1 else "",
        [(x(step), y(value), f"Step {step}: {shown(value)}") for step, value in known if len(known) <= _MOST_DOTS],
        [(x(step), step) for step, value in points if value is None],
    )
