import numpy
import pytest
from scipy import stats

from benchmarks.eval_coverage import DESIGNS, coverage
from sandloop.evals.stats import difference_interval, score_interval


@pytest.mark.parametrize(("rows", "repeats"), DESIGNS)
def test_the_interval_covers_the_true_difference_95_times_in_100(rows, repeats):
    assert 0.93 <= coverage(rows, repeats, trials=1000) <= 0.97


@pytest.mark.parametrize("right", [0, 1, 17, 40])
def test_right_or_wrong_scores_get_wilsons_interval(right):
    wilson = stats.binomtest(right, 40).proportion_ci(method="wilson")
    assert score_interval([1.0] * right + [0.0] * (40 - right)) == pytest.approx(tuple(wilson))


def test_other_differences_get_the_paired_t_interval():
    differences = list(numpy.random.default_rng(0).uniform(-0.3, 0.5, 30))
    assert difference_interval(differences) == pytest.approx(stats.ttest_1samp(differences, 0).confidence_interval())


@pytest.mark.parametrize(("wins", "losses"), [(3, 0), (4, 0), (10, 3), (10, 2), (2, 10), (25, 25)])
def test_wins_and_losses_leave_out_zero_just_when_mcnemars_test_does(wins, losses):
    low, high = difference_interval([1.0] * wins + [-1.0] * losses + [0.0] * (50 - wins - losses))
    assert -1 <= low < (wins - losses) / 50 < high <= 1
    assert (low > 0 or high < 0) == ((wins - losses) ** 2 / (wins + losses) > stats.chi2.ppf(0.95, 1))


@pytest.mark.parametrize("differences", [[1.0], [1.0] * 3, [0.0] * 40, [0.25] * 5, [1.0, -1.0]])
def test_a_few_rows_that_agree_prove_nothing(differences):
    low, high = difference_interval(differences)
    assert low < 0 < high
