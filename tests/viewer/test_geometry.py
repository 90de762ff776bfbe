"""How a patch is cut into pages, and how an axis is chosen."""

from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from sandloop.viewer.run import patch as patches
from sandloop.viewer.text.typesetter import Typesetter
from sandloop.viewer.training.curves import ticks

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)
lines = st.tuples(st.sampled_from("+- "), st.sampled_from(["", "x", "@@ -1 +1 @@", "-- a", "é" * 30, "<b>"]))
hunks = st.tuples(st.integers(1, 99), st.integers(1, 99), st.lists(lines, min_size=1, max_size=8))


def drawn(data):
    pages = patches.paged(data).pages
    return [(part.change.name, *line) for page in pages for part in page for line in part.lines(Typesetter())]


@seeded
@given(st.lists(st.lists(hunks, max_size=3), min_size=1, max_size=4), st.integers(1, 200), st.integers(1, 20))
def test_a_patch_has_the_same_lines_and_numbers_wherever_its_pages_end(files, most_bytes, most_lines):
    text, wanted = "", []
    for number, file in enumerate(files):
        text += f"diff --git a/{number} b/{number}\n--- a/{number}\n+++ b/{number}\n"
        for old, new, changed in file:
            text += f"@@ -{old},1 +{new},1 @@\n" + "".join(f"{mark}{line}\n" for mark, line in changed)
            for mark, line in changed:
                wanted.append((str(number), "" if mark == "+" else old, "" if mark == "-" else new, line))
                old, new = old + (mark != "+"), new + (mark != "-")
    with patch.multiple(patches, PAGE_BYTES=most_bytes, PAGE_LINES=most_lines):
        shown = drawn(text.encode())
    assert [(name, old, new, line.unescape()) for name, kind, old, new, line in shown if kind != "hunk"] == wanted


@seeded
@given(st.binary(min_size=1, max_size=60))
def test_what_is_no_patch_is_shown_as_it_is(data):
    assert len(drawn(b"?" + data)) == data.removesuffix(b"\n").count(b"\n") + 1


@seeded
@given(st.floats(-1e9, 1e9), st.floats(0, 1e9))
def test_an_axis_has_a_few_marks_that_enclose_the_data(low, width):
    marks = ticks(low, low + width)
    slack = (marks[1] - marks[0]) / 1000
    assert 2 <= len(marks) <= 6
    assert marks[0] - slack <= low <= low + width <= marks[-1] + slack
