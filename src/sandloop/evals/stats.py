"""95% intervals. Each takes one value for each problem, the mean of its repeats, so that repeats count as a cluster."""

import math
import statistics
from collections.abc import Sequence

Interval = tuple[float, float]

_Z = statistics.NormalDist().inv_cdf(0.975)


def score_interval(scores: Sequence[float]) -> Interval:
    """For the mean of scores from 0 to 1: Wilson's if each is right or wrong, else Student's."""
    if set(scores) != {0, 1}:
        return _student(scores, lowest=0)
    count, mean = len(scores), statistics.fmean(scores)
    centre = (count * mean + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(count * mean * (1 - mean) + _Z**2 / 4) / (count + _Z**2)
    return centre - reach, centre + reach


def difference_interval(differences: Sequence[float]) -> Interval:
    """For the mean of paired differences: Tango's if each is a win, a tie or a loss, else Student's."""
    kinds = set(differences)
    if len(kinds) == 1 or not kinds <= {-1, 0, 1}:
        return _student(differences, lowest=-1)
    count, wins, losses = len(differences), differences.count(1), differences.count(-1)
    return -_tango_high(count, losses, wins), _tango_high(count, wins, losses)


def _student(values: Sequence[float], lowest: float) -> Interval:
    from scipy.special import stdtrit

    count, mean = len(values), statistics.fmean(values)
    if max(values) - min(values) < 1e-9:
        # No spread does not mean no doubt: this share of all problems could lie at either end and have gone unseen.
        # Wilson's and Tango's intervals give the same for their own cases.
        unseen = _Z**2 / (count + _Z**2)
        return mean - unseen * (mean - lowest), mean + unseen * (1 - mean)
    reach = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)
    return max(lowest, mean - reach), min(1.0, mean + reach)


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
