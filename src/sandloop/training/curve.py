"""Draws the reward curve."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sandloop.store.writing import write_atomically

SMOOTHED_OVER = 5  # Steps.


def draw_curve(metrics: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Reward above and turns below: each step as a dot, and a running mean as a line."""
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(2.5, 1))
    for axes, name in ((above, "reward"), (below, "turns")):
        lines = [line for line in metrics if line[name] is not None]
        steps, values = [line["step"] for line in lines], [line[name] for line in lines]
        means = [fmean(values[max(0, end - SMOOTHED_OVER) : end]) for end in range(1, len(values) + 1)]
        axes.plot(steps, values, ".", color="C0", alpha=0.4, label="Each step")
        axes.plot(steps, means, color="C0", label=f"Mean of the last {SMOOTHED_OVER}")
        axes.set_ylabel(name.capitalize())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    above.legend(frameon=False)
    below.set_ylim(0, 1.1 * below.get_ylim()[1])
    below.set_xlabel("Step")
    below.xaxis.set_major_locator(MaxNLocator(integer=True))
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())
