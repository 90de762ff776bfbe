"""Whatever a model writes becomes harmless markup, in bounded time."""

import itertools

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

from sandloop.viewer.text import typesetter
from sandloop.viewer.text.maths import mathml
from sandloop.viewer.text.typesetter import Typesetter

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
LATEX = r"""$ $$ \[ \] \( \) \boxed{ { } \text{ \color{ \label{ \eqref{ \href{ \operatorname{ x ^ & " '"""
MARKDOWN = "<script> <b </math> onclick= [a]( ![a]( ) javascript:x http://h/ data:text/html,x < > ``` ` | - * #"
CONTROLS = ["\n", "\n\n", " ", "\r", "\x1b[31m", "\x1b[38;5;200m", "\x1b]8;;http://h\x1b\\", "\x1b[", "\ud800"]
PIECES = [*LATEX.split(), *MARKDOWN.split(), *CONTROLS]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


def parsed(markup):
    return BeautifulSoup(f"<div>{markup}</div>".encode(errors="replace").decode(), "html.parser")


@seeded
@given(texts)
def test_no_text_gives_a_script_a_handler_or_a_load(text):
    setter = Typesetter()
    ways = setter.prose, setter.written, setter.line, setter.truth, setter.excerpt, setter.output
    for markup in (*(way(text) for way in ways), setter.code(text, "html")):
        for element in parsed(markup).find_all():
            assert element.name not in ("script", "img", "b", "iframe", "style")
            assert not any(name.startswith("on") or name in ("src", "id") for name in element.attrs)
            assert element.get("href", "http://").startswith("http://")


@seeded
@given(texts, st.sampled_from(["python", "a/b.js", "bash", "diff", "yaml", "unknown"]))
def test_colouring_code_keeps_each_of_its_lines(text, language):
    lines = Typesetter().code(text, language).split("\n")
    assert [line.striptags() for line in lines] == [" ".join(line.split()) for line in text.split("\n")]


@pytest.mark.parametrize(
    ("text", "formulas"),
    [
        (r"$a_1 * b_1$ and $$c$$, \(d\), \[e\], \boxed{\frac{1}{2}}", 5),
        ("So\n$$\na\n- b\n=\nc\n$$\nholds.", 1),
        ("1. It is\n   \\[\n   a\n   + b\n   \\]", 1),
        ("$ x^2 $", 1),
        (r"\boxed{\textbf{(C)}\ 12}, $\mbox{a}$, \[x \tag{1}\], $\sum_{\substack{a_{1}\\b}}$", 4),
        ("So\n\\begin{align*}\na &= b \\\\\n- c &= d\n\\end{align*}", 1),
        (r"Put it in \boxed{}.", 0),
        ("$5 and $10, or $5-$10", 0),
        ("$HOME/$USER and $A:$B", 0),
        (r"""awk '{print $1,$NF}' and "$a-$b" and sed 's/\(a\)/b/'""", 0),
        ("the $n$th", 1),
        (r"`$x$` and \$y$", 0),
        (r"$\nosuchcommand$", 0),
    ],
)
def test_formulas_are_told_from_prices_and_code(text, formulas):
    for way in (Typesetter().prose, Typesetter().written):
        assert len(parsed(way(text)).find_all("math")) == formulas


def test_what_a_person_wrote_stays_as_written_and_an_answer_keeps_its_products():
    setter, asked = Typesetter(), "# What is *12* * 34?\n    def __init__(): 1. `a`"
    assert (parsed(setter.written(asked)).text, parsed(setter.line(asked)).text) == (asked, " ".join(asked.split()))
    said = parsed(
        setter.prose("2*3*4, (a)*(b)*c, 2**3 or 3**2 in __main__.py is **so**, **42**nd, 是**对**的")
    ).select_one(".prose")
    assert said.text.strip() == "2*3*4, (a)*(b)*c, 2**3 or 3**2 in __main__.py is so, 42nd, 是对的"


def test_an_expected_answer_is_rendered_only_if_it_is_a_formula():
    truths = [r"\frac{\sqrt{3}}{2}", r"3\text{ cm}", r"C:\Users\me", "3*4", r"50% \times 2", r"it is \frac12"]
    assert [bool(parsed(Typesetter().truth(truth)).math) for truth in truths] == [True, True, *[False] * 4]


@pytest.mark.parametrize("latex", [r"\def\a#1{#1#1}\a{\a{x}}", r"\eqref{a}", "{" * 5000])
def test_definitions_references_and_huge_formulas_are_not_converted(latex):
    assert mathml(latex, display=False) is None


def test_colours_carry_over_lines_and_other_codes_go():
    shown = parsed(Typesetter().output("\x1b[1;31ma\r\nb\x1b[0m c\x1b[2K\x1b]0;title\x07")).pre
    assert (shown.text, [span["style"] for span in shown("span")]) == ("a\nb c", ["--fore:var(--ansi-1)"] * 2)


def test_a_text_that_takes_too_long_stays_plain_and_so_do_those_after_the_pages_time(monkeypatch):
    monkeypatch.setattr(typesetter.time, "thread_time", itertools.count(step=0.01).__next__)
    setter, slow = Typesetter(seconds=2), "*a* " * 1000
    shown = [setter.prose(text) for text in (slow, "*b*", slow, "*c*")]
    assert ["<em>" in markup for markup in shown] == [False, True, False, False]
    assert slow.strip() in shown[0]


@pytest.mark.parametrize(
    "text", [f"[a]: http://{'x' * 5000}\n\n{'[a] ' * 500}", "x" * 5_000_000], ids=["links", "long"]
)
def test_markup_does_not_grow_without_bound(text):
    assert len(Typesetter().prose(text)) < min(3 * len(text), 2_100_000)
