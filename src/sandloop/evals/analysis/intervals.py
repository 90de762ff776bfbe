"""95% intervals. Each takes one value for each problem, the mean of its repeats, so that repeats count as a cluster."""

import math
import statistics
from collections.abc import Sequence

from sandloop.store.summary import Interval

_Z = statistics.NormalDist().inv_cdf(0.975)
_MOST_MISSED = 0.035  # On one side, by the exact binomial test. It keeps the coverage above 93% at any true score.


def score_interval(scores: Sequence[float]) -> Interval:
    """For the mean of scores from 0 to 1: Wilson's if each is right or wrong, else Student's. Both are widened."""
    if not set(scores) <= {0, 1}:
        return _student(scores, lowest=0, weight=math.sqrt(_settled(scores)))
    count = len(scores)
    return _wilson_low(count, scores.count(1)), 1 - _wilson_low(count, scores.count(0))


def difference_interval(differences: Sequence[float], scores: Sequence[float] = ()) -> Interval:
    """For the mean of paired differences: Tango's if each is a win, a tie or a loss, else Student's, widened.

    `scores` are those of both sides, in any order. Without them, ties are taken for scores at the ends.
    """
    kinds, count = set(differences), len(differences)
    if len(kinds) == 1 or not kinds <= {-1, 0, 1}:
        settled = _settled(scores) if scores else differences.count(0) / count
        return _student(differences, lowest=-1, weight=settled**2)  # Less, since what both sides fail at cancels.
    wins, losses = differences.count(1), differences.count(-1)
    return -_tango_high(count, losses, wins), _tango_high(count, wins, losses)


def _settled(scores: Sequence[float]) -> float:
    """1 if every score is 0 or 1, and 0 if every one is a half."""
    return statistics.fmean((2 * score - 1) ** 2 for score in scores)


def _student(values: Sequence[float], lowest: float, weight: float) -> Interval:
    """Student's interval trusts the spread that was seen, and problems that are nearly always solved show almost none.

    So it is widened for a share of problems that may lie at either end and were not drawn. `weight` is near 1 where
    the scores are settled, and near 0 in the middle; `benchmarks/eval_coverage.py` shows that this is enough.
    """
    from scipy.special import stdtrit

    count, mean = len(values), statistics.fmean(values)
    if max(values) - min(values) < 1e-9:
        unseen, reach = _Z**2 / (count + _Z**2), 0.0  # What Wilson's and Tango's intervals give in their own cases.
    else:
        unseen = (1 - 0.05 ** (1 / count)) * weight
        reach = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)
    below, above = math.hypot(reach, unseen * (mean - lowest)), math.hypot(reach, unseen * (1 - mean))
    return max(lowest, mean - below), min(1.0, mean + above)


def _wilson_low(count: int, right: int) -> float:
    """With only a few right, Wilson's own bound is too high (Brown, Cai and DasGupta 2001, Stat. Science 16:101)."""
    from scipy.special import betaincinv

    if not right:
        return 0.0
    wilson = (right + _Z**2 / 2 - _Z * math.sqrt(right * (1 - right / count) + _Z**2 / 4)) / (count + _Z**2)
    return min(wilson, float(betaincinv(right, count - right + 1, _MOST_MISSED)))


def _tango_high(count: int, wins: int, losses: int) -> float:
    """The largest difference that the score test lets stand (Tango 1998, Statistics in Medicine 17:891)."""
    from scipy.optimize import brentq

    def excess(difference: float) -> float:
        linear = (2 * count - wins + losses) * difference - wins - losses
        root = math.sqrt(max(0, linear**2 + 8 * count * losses * difference * (1 - difference)))
        likeliest_losses = (root - linear) / (4 * count)
        variance = count * (2 * likeliest_losses + difference * (1 - difference))
        return count * difference - wins + losses - _Z * math.sqrt(max(0, variance))

    return float(brentq(excess, (wins - losses) / count, 1))
