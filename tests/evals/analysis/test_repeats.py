import itertools
import statistics

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandloop.evals.analysis.repeats import Repeats, pass_at, pass_at_k
from sandloop.tasks.scorers.votes import vote_of
from sandloop.tasks.task import Task
from tests.evals.helpers import number_in

quickly = settings(max_examples=150, derandomize=True, database=None, deadline=None)


def repeats_of(scores):
    repeats = Repeats()
    for score in scores:
        repeats.add(score, "")
    return repeats


@quickly
@given(st.integers(1, 1000).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n), st.integers(1, n))))
def test_pass_at_k_is_the_product_form_of_chen_et_al(counts):
    n, c, k = counts
    assert pass_at(k, n, c) == pytest.approx(1 if n - c < k else 1 - numpy.prod(1 - k / numpy.arange(n - c + 1, n + 1)))


@quickly
@given(
    st.integers(2, 7).flatmap(
        lambda n: st.lists(st.lists(st.sampled_from([0, 0.5, 1]), min_size=n, max_size=n), min_size=1)
    )
)
def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_pass(problems):
    def share(scores, k):
        return statistics.fmean(1 in draw for draw in itertools.combinations(scores, k))

    expected = {k: statistics.fmean(share(each, k) for each in problems) for k in range(1, len(problems[0]) + 1)}
    assert pass_at_k(list(map(repeats_of, problems))) == pytest.approx(expected)


def test_a_few_rows_that_repeat_each_other_make_no_pass_at_k_and_a_short_problem_is_left_out():
    assert pass_at_k([repeats_of([1]), repeats_of([0]), repeats_of([1, 0])]) is None
    assert pass_at_k([repeats_of([0]), repeats_of([1, 0]), repeats_of([1, 0])]) == pytest.approx({1: 1 / 3, 2: 1})


ALIKE = [
    (
        "math",
        [
            r"So \boxed{1,200}.",
            "Answer: 1200 dollars, for 3 days",
            r"\boxed{\$1200.0}",
            "So 600*2 = 1200",
            "She has $1,200.",
        ],
    ),
    (
        "math",
        [
            r"\boxed{\dfrac{1}{2}}",
            "Answer: 0.5",
            "It is 2/4 in all.",
            r"\boxed{x = 0.50 \text{ m}}",
            r'{"answer": "\frac{1}{2}"}',
        ],
    ),
    ("exact", ["Answer: Paris\nIt is the capital.", 'Answer: "paris"', "Paris."]),
    ("choice", ["Answer: B", "(b)", "The answer is B, since A is wrong."]),
]


@pytest.mark.parametrize(("scorer", "answers"), ALIKE)
def test_answers_that_the_scorer_reads_alike_vote_together(scorer, answers):
    assert len({vote_of(answer, Task(""), scorer) for answer in answers}) == 1


def test_other_answers_vote_apart():
    answers = ["1.2", "12", "1.02", "1,2", "-12", r"\boxed{12\pi}", r"\boxed{\sqrt{12}}", r"\boxed{(1, 2)}", ""]
    assert len({vote_of(answer, Task(""), "math") for answer in answers}) == len(answers)


def test_the_summary_has_pass_at_k_and_the_majority(run, scripted):
    # For the numbers 0 to 3: always right; right twice of four; right once against three alike; in a tie of two.
    said = {0: ["0"] * 4, 1: ["2", "It is \\boxed{2.0}", "3", "5"], 2: ["4", "9", "9", "9"], 3: ["6", "6", "7", "7"]}
    mode = run(scripted(lambda request: said[number_in(request)].pop()), modes="plain", repeats=4).modes["plain"]
    assert (mode.pass_at_k[1], mode.pass_at_k[4], mode.majority) == (9 / 16, 1, (1 + 1 + 0 + 0.5) / 4)
