"""How often the 95% interval covers the true difference, in a seeded simulation: python -m benchmarks.eval_coverage"""

import numpy
from scipy.special import ndtr

from sandloop.core.messages import Usage
from sandloop.evals.folder import Line
from sandloop.evals.summary import paired, tally

DESIGNS = [(30, 16), (300, 1)]


def coverage(rows, repeats, trials, skill=0.0, gain=0.3, spread=0.7):
    """Problems differ in how hard they are, and by `spread` in how much the sandbox helps with them."""
    chance = numpy.random.default_rng(0)
    truth = ndtr((skill + gain) / (2 + spread**2) ** 0.5) - ndtr(skill / 2**0.5)
    covered = 0
    for _ in range(trials):
        ease = chance.normal(skill, 1, rows)
        odds = {"plain": ndtr(ease), "sandbox": ndtr(ease + chance.normal(gain, spread, rows))}
        totals = tally(
            Line(row, mode, repeat, "", "", float(right), "done", 1, Usage(), 0, None)
            for mode in odds
            for row, outcomes in enumerate((chance.random((rows, repeats)) < odds[mode][:, None]).tolist())
            for repeat, right in enumerate(outcomes)
        )
        low, high = paired(totals["plain"].scores(), totals["sandbox"].scores()).ci
        covered += low <= truth <= high
    return covered / trials


if __name__ == "__main__":
    worlds = {
        "a gain, from 50%": {},
        "no difference": {"gain": 0, "spread": 0},
        "a weak model that loses": {"skill": -1.2, "gain": -0.4},
        "a strong model that gains": {"skill": 1.6, "gain": 1.0},
    }
    for rows, repeats in DESIGNS:
        for name, world in worlds.items():
            print(f"{rows} rows, {repeats} each, {name}: {coverage(rows, repeats, 2000, **world):.1%}", flush=True)
