"""How often the 95% intervals hold the truth, in a seeded simulation: python -m benchmarks.eval_coverage

Each interval's width is given as a ratio to that of the textbook interval: Wilson's, Tango's or Student's.
"""

import sys
from dataclasses import dataclass

import numpy
from scipy import stats
from scipy.special import ndtr

from sandloop.evals.analysis.intervals import score_interval
from sandloop.evals.analysis.summary import paired

DESIGNS = [(30, 16), (30, 1), (100, 4), (300, 1)]
LEAST_COVERAGE = 0.93
WIDEST_IN_THE_MIDDLE = 1.15


@dataclass(frozen=True)
class World:
    """Problems differ in how hard they are, and by `spread` in how much the sandbox helps with them."""

    skill: float = 0.0
    gain: float = 0.3
    spread: float = 0.7
    never: tuple[float, float] = (0, 0)  # The share that plain mode, and the sandbox, never solve. The two overlap.
    always: tuple[float, float] = (0, 0)  # The share that each always solves.

    def truths(self):
        means = ndtr(self.skill / 2**0.5), ndtr((self.skill + self.gain) / (2 + self.spread**2) ** 0.5)
        return [
            mean * (1 - never - always) + always
            for mean, never, always in zip(means, self.never, self.always, strict=True)
        ]

    def draw(self, chance, rows, repeats):
        ease, kind = chance.normal(self.skill, 1, rows), chance.random(rows)
        odds = ndtr(ease), ndtr(ease + chance.normal(self.gain, self.spread, rows))
        return [
            chance.binomial(repeats, numpy.where(kind < never, 0, numpy.where(kind > 1 - always, 1, odd))) / repeats
            for odd, never, always in zip(odds, self.never, self.always, strict=True)
        ]


MIDDLE = {
    "a gain, from 50%": World(),
    "no difference, at 50%": World(gain=0, spread=0),
    "a loss, from 35%": World(skill=-0.55, gain=-0.3),
    "a gain, from 65%": World(skill=0.55),
}
WORLDS = {
    **MIDDLE,
    "a weak model that loses": World(skill=-1.2, gain=-0.4),
    "a strong model that gains": World(skill=1.6, gain=1.0),
    "near the ceiling": World(skill=3),
    "at the ceiling": World(skill=4, gain=0, spread=0),
    "near the floor": World(skill=-3),
    "at the floor": World(skill=-4, gain=0, spread=0),
    "4% never solved": World(skill=4, never=(0.04, 0.04)),
    "4% never solved without the sandbox": World(skill=4, never=(0.04, 0)),
    "8% never solved in the sandbox": World(skill=3, gain=0, never=(0, 0.08)),
    "5% never solved, from 50%": World(never=(0.05, 0)),
    "at the floor, but 4% always solved in the sandbox": World(skill=-4, always=(0, 0.04)),
}


def measure(rows, repeats, trials, world, seed=2):
    """For the plain score, the sandbox's score and their difference: the coverage, and the ratio of widths."""
    chance = numpy.random.default_rng(seed)
    before, after = world.truths()
    truths = numpy.array([before, after, after - before])
    covered, widths, textbook = numpy.zeros((3, 3))
    for _ in range(trials):
        plain, sandbox = world.draw(chance, rows, repeats)
        difference = paired(*(dict(enumerate(side.tolist())) for side in (plain, sandbox)))
        low, high = numpy.array([score_interval(plain.tolist()), score_interval(sandbox.tolist()), difference.ci]).T
        covered += (low <= truths) & (truths <= high)
        widths += high - low
        if repeats == 1:  # Tango's interval is used as it is.
            textbook += [_wilson_width(plain), _wilson_width(sandbox), high[2] - low[2]]
        else:
            textbook += numpy.std([plain, sandbox, sandbox - plain], axis=1, ddof=1)
    scale = 1 if repeats == 1 else 2 * stats.t.ppf(0.975, rows - 1) / rows**0.5
    return covered / trials, widths / (textbook * scale)


def _wilson_width(scores, z=1.959964):
    return 2 * z * (len(scores) * scores.var() + z**2 / 4) ** 0.5 / (len(scores) + z**2)


if __name__ == "__main__":
    least, widest = 1, 0
    print(f"{'':62}{'plain':>16}{'sandbox':>16}{'difference':>16}")
    for rows, repeats in DESIGNS:
        for name, world in WORLDS.items():
            coverage, widths = measure(rows, repeats, 4000, world)
            least, widest = min(least, *coverage), max(widest, *widths) if name in MIDDLE else widest
            cells = "".join(f"{share:10.1%} {width:4.2f}x" for share, width in zip(coverage, widths, strict=True))
            print(f"{f'{rows} by {repeats}, {name}':62}{cells}", flush=True)
    print(f"The least coverage is {least:.1%}. In the middle, the widest is {widest:.2f} times the textbook's.")
    sys.exit(bool(least < LEAST_COVERAGE or widest > WIDEST_IN_THE_MIDDLE))
