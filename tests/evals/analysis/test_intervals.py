import numpy
import pytest
from scipy import stats

from benchmarks.eval_coverage import LEAST_COVERAGE, MIDDLE, WIDEST_IN_THE_MIDDLE, WORLDS, measure
from sandloop.evals.analysis.intervals import difference_interval, score_interval


@pytest.mark.parametrize("name", WORLDS)
def test_intervals_hold_the_truth_and_are_not_much_wider_in_the_middle(name):
    coverage, widths = measure(30, 16, 600, WORLDS[name])
    assert min(coverage) >= LEAST_COVERAGE
    assert name not in MIDDLE or max(widths) <= WIDEST_IN_THE_MIDDLE


def test_one_wrong_run_among_thirty_problems_leaves_room_for_problems_that_are_never_solved():
    nearly = [1.0] * 29 + [15 / 16]
    assert score_interval(nearly)[0] < 0.95
    assert score_interval([1 - score for score in nearly])[1] > 0.05
    low, high = difference_interval([1 - score for score in nearly], nearly + [1.0] * 30)
    assert low < -0.05 and high > 0.05


@pytest.mark.parametrize("count", [10, 20, 30, 50, 100, 300])
def test_right_or_wrong_scores_are_covered_whatever_the_true_score(count):
    low, high = numpy.array([score_interval([1.0] * k + [0.0] * (count - k)) for k in range(count + 1)]).T
    truths = numpy.linspace(0.0005, 0.9995, 2000)[:, None]
    chances = stats.binom.pmf(numpy.arange(count + 1), count, truths)
    assert (chances * ((low <= truths) & (truths <= high))).sum(axis=1).min() >= LEAST_COVERAGE


@pytest.mark.parametrize("right", [0, 170, 400])
def test_right_or_wrong_scores_get_wilsons_interval(right):
    wilson = stats.binomtest(right, 400).proportion_ci(method="wilson")
    assert score_interval([1.0] * right + [0.0] * (400 - right)) == pytest.approx(tuple(wilson))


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
