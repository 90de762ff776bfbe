"""Scorers that compare words."""

import re
import string
import unicodedata
from collections import Counter
from functools import cache
from typing import Any

from sandloop.tasks.scorers.rules.extract import final_answer, labelled, offered

_ARTICLES = {"a", "an", "the"}
# Marks of prose and Markdown. Signs, decimal points and symbols tell answers apart (-5, 3.14, C++), so they stay.
_PROSE_MARKS = re.compile(r"""[!?;"'`‘’“”()\[\]]|[.,:](?!\d)|(?<!\d)[,:]|(?<!\w)[*_]++|[*_]++(?!\w)""")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_MOST_WORDS = 20_000  # Of an answer, for ROUGE-L, whose table has a cell for each pair of words.


def exact(answer: str, truth: str) -> float:
    """1 if the two are the same but for letter case, spacing, the punctuation of prose and an opening article."""
    return float(_canonical(truth) in map(_canonical, (answer, *_readings(answer))))


def stated(answer: str) -> str:
    """The final answer, in the form in which `exact` compares it."""
    return " ".join(_canonical(min(_readings(answer), key=len)))


def _readings(answer: str) -> list[str]:
    """The final answer and, since an explanation may follow a line "Answer: ...", that line alone."""
    label = labelled(offered(answer))
    return [final_answer(answer), *([label.partition("\n")[0]] if label else [])]


def _canonical(text: str) -> list[str]:
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = _PROSE_MARKS.sub("", folded).split() or folded.split()
    return words[1:] if len(words) > 1 and words[0] in _ARTICLES else words


def f1(answer: str, truth: str) -> float:
    """The F1 of the words in common, counted as SQuAD does."""
    return max(overlap_f1(_bag(reading), _bag(truth)) for reading in _readings(answer))


def _bag(text: str) -> Counter[str]:
    words = text.lower().translate(_NO_PUNCTUATION).split() or text.split()
    return Counter([word for word in words if word not in _ARTICLES] or words)


def overlap_f1(given: Counter[str], wanted: Counter[str]) -> float:
    common = (given & wanted).total()
    return 2 * common / (given.total() + wanted.total()) if common else 0.0


def rouge_l(answer: str, truth: str) -> float:
    """The F-measure of the longest common subsequence of stemmed words."""
    opening = " ".join(final_answer(answer).split()[:_MOST_WORDS])
    return float(_rouge().score(truth, opening)["rougeL"].fmeasure)


class _Stems:
    """`rouge-score`'s own tokens for English. It drops all other letters, so that equal Greek texts would score 0."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stem = PorterStemmer().stem

    def tokenize(self, text: str) -> list[str]:
        words = re.findall(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]+", text.lower())
        return [self._stem(word) if len(word) > 3 else word for word in words]


@cache
def _rouge() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rougeL"], tokenizer=_Stems())
