import re
import threading
from functools import partial

import pytest

from sandloop.evals.scorers.identity import values_of


def within(answer, truth, tolerance):
    return abs(float(answer) - float(truth)) <= tolerance


def closure(tolerance):
    return lambda answer, truth: within(answer, truth, tolerance)


def default(tolerance):
    return lambda answer, truth, tolerance=tolerance: within(answer, truth, tolerance)


def global_of_a_helper(tolerance):
    names = {"re": re, "TOLERANCE": tolerance}
    exec("def helper(n): return helper(n - 1) if n else TOLERANCE\ndef score(a, b): return re and helper(1)", names)
    return names["score"]


class Within:
    def __init__(self, tolerance):
        self.allowed = {"words": {"a", "b"}, "tolerance": tolerance, "pattern": re.compile("x")}

    def __call__(self, answer, truth):
        return within(answer, truth, self.allowed["tolerance"])


@pytest.mark.parametrize(
    "make",
    [
        closure,
        default,
        global_of_a_helper,
        Within,
        lambda n: Within(n).__call__,
        lambda n: partial(within, tolerance=n),
    ],
)
def test_the_digest_changes_with_a_value_and_only_then(make):
    assert values_of(make(1)) == values_of(make(1)) != values_of(make(2))


def test_what_cannot_be_looked_into_is_taken_to_have_changed():
    scorer = closure(threading.Lock())
    assert values_of(scorer) != values_of(scorer)
