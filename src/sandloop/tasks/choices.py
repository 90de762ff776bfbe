"""The options of a multiple-choice row: reading them, showing them, and finding those that a ground truth means."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase, digits
from typing import Any

from sandloop.core.text.wording import as_text
from sandloop.tasks.sources.roles import CHOICE_COLUMNS
from sandloop.tasks.sources.tables import column_name, is_blank

_LABELLED = re.compile(r"(?:^|(?<=[\s,;|]))\(?([A-Za-z]) ?(?:\)|[.:](?=\s))\s*")
_OWN_COLUMN = re.compile(r"(?:option|choice|answer)_?([a-z])|(?:option|choice)_?(\d)|([a-z])")
_JOINED_TEXTS = re.compile(r"""(?<!\\)['"]\s+['"]""")  # NumPy prints no commas, and Python would join the texts.
_LETTER = re.compile(r"\(?([A-Za-z])(?:\)?\.?|[).:]\s*(.+))", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Options:
    """They are shown under the letters from A."""

    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # The data's own, where those are not these letters.
    way: str = ""  # The reading that counts where several fit, if the rest of the data shows that.

    def __bool__(self) -> bool:
        return bool(self.texts)

    @property
    def by_letter(self) -> dict[str, str]:
        return dict(zip(ascii_uppercase, self.texts, strict=False))

    def after(self, question: str) -> str:
        """A question with the options under it, unless it lists them already."""
        listed = (rf"\b(?i:{letter}) ?[].):：、-]\W{{0,4}}{re.escape(text)}" for letter, text in self.by_letter.items())
        if all(re.search(pattern, question) for pattern in listed):
            return question
        return "\n".join([question, "", *(f"{letter}. {text}" for letter, text in self.by_letter.items())])

    def named(self, text: str) -> set[str]:
        """The letters of the options that have this text."""
        for form in (str.strip, lambda each: each.strip().rstrip(".").casefold()):
            if found := {letter for letter, option in self.by_letter.items() if form(option) == form(text)}:
                return found
        return set()

    def meant(self, truth: Any) -> set[str]:
        """The letters that a ground truth stands for. Raises `ValueError` if there is no one way to read it."""
        truths = truth if isinstance(truth, list) else [as_text(truth)]
        if len(truths) == 1 and not self.readings(truths[0]):
            are_letters = re.fullmatch(r"[A-Z](?: ?[A-Z])+", truths[0])
            truths = list(truths[0].replace(" ", "")) if are_letters else truths[0].split(",")
        return {self._letter(each.strip()) for each in truths}

    def _letter(self, truth: str) -> str:
        readings = self.readings(truth)
        if self.way in readings:
            return min(readings[self.way])
        if not readings:
            last = len(self.texts) - 1
            raise ValueError(
                f"that is none of its options; give a letter from A to {ascii_uppercase[last]}, an option's text, "
                f"or an index from 0 to {last}"
            )
        if not (agreed := set.intersection(*readings.values())):
            both = " and ".join(f"{min(letters)} as {way}" for way, letters in readings.items())
            forms = " or ".join(repr(f"{min(each)}. {self.by_letter[min(each)][:40]}") for each in readings.values())
            raise ValueError(f"that is {both}; write the one that you mean, as {forms}")
        return min(agreed)

    def readings(self, truth: str) -> dict[str, set[str]]:
        """The options that one ground truth could mean, by the way in which it is read."""
        whole = _whole_number(truth)
        same = {letter for letter, text in self.by_letter.items() if whole is not None and _whole_number(text) == whole}
        readings = {"a text": self.named(truth) or same}
        if self.labels:
            pairs = zip(self.labels, ascii_uppercase, strict=False)
            readings["a label"] = {letter for label, letter in pairs if label in (truth.upper(), str(whole))}
        elif whole is not None:
            readings["an index from 0"] = {ascii_uppercase[whole]} if 0 <= whole < len(self.texts) else set()
        elif found := _LETTER.fullmatch(truth):
            readings["a letter"] = {found[1].upper()} & (self.named(found[2]) if found[2] else set(self.by_letter))
        return {way: letters for way, letters in readings.items() if letters}


def _whole_number(text: str) -> int | None:
    """Tables often save 1 as 1.0."""
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    return None


def read_options(columns: Mapping[str, Any], truth: Any) -> tuple[Options, list[str]]:
    """A row's options, and the columns that hold them. A column of that name may hold anything else, too."""
    names = {column_name(key): key for key in columns}
    for key in (names[name] for name in CHOICE_COLUMNS if name in names):
        if options := _from_pairs(_pairs(columns[key])):
            return options, [key]
    matches = (_OWN_COLUMN.fullmatch(name) for name in names)
    own = {found[found.lastindex or 0].upper(): names[found[0]] for found in matches if found}
    run = next(
        filter(None, (list(takewhile(own.__contains__, each)) for each in (ascii_uppercase, digits, digits[1:]))), []
    )
    options, keys = _from_pairs([(label, columns[own[label]]) for label in run]), [own[label] for label in run]
    with suppress(ValueError):
        # Columns such as `a` and `b` may well be a sum's operands.
        has_words = any(re.search(r"[^\W\d]", text) for text in options.texts)
        are_named_so = keys and (len(keys[0]) > 1 or (keys[0] == "A" and (has_words or len(keys) > 3)))
        if options and (are_named_so or "a letter" in options.readings(as_text(truth))):
            if not options.readings(as_text(truth)):
                options.meant(truth)  # Several, or else it raises.
            return options, keys
    return Options(), []


def _pairs(value: Any) -> Sequence[tuple[Any, Any]]:
    """Labels with their texts."""
    if isinstance(value, str):
        value = _parsed(value.strip())
    if isinstance(value, str):
        return _split(value)
    if isinstance(value, dict):
        labels, texts = value.get("label", value.get("labels")), value.get("text", value.get("texts"))
        if isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts):
            return list(zip(labels, texts, strict=True))
        return sorted(value.items(), key=lambda pair: (len(str(pair[0])), str(pair[0])))
    if not isinstance(value, list | tuple) or len(value) > len(ascii_uppercase):
        return []
    if all(isinstance(item, dict) for item in value):
        return [(_first(item, "label", "key", "letter"), _first(item, "text", "value", "content")) for item in value]
    lettered = list(zip(ascii_uppercase, value, strict=False))
    found = [(letter, _LETTER.fullmatch(as_text(item).strip())) for letter, item in lettered]
    bare = [(letter, each[2]) for letter, each in found if each and each[2] and each[1].upper() == letter]
    return bare if len(bare) == len(value) else lettered


def _first(item: Mapping[str, Any], *names: str) -> Any:
    return next((item[name] for name in names if name in item), None)


def _parsed(text: str) -> Any:
    """The list or object that a table's cell holds as text."""
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None if _JOINED_TEXTS.search(text) else ast.literal_eval(text)
    return text


def _split(text: str) -> list[tuple[str, str]]:
    marks: list[re.Match[str]] = []
    for mark in _LABELLED.finditer(text):
        if mark[1].upper() == ascii_uppercase[len(marks) : len(marks) + 1]:
            marks.append(mark)
    if not marks or marks[0].start():
        return []
    ends = [*(mark.start() for mark in marks[1:]), len(text)]
    return [(mark[1], text[mark.end() : end].rstrip(" \n,;|")) for mark, end in zip(marks, ends, strict=True)]


def _from_pairs(pairs: Sequence[tuple[Any, Any]]) -> Options:
    pairs = list(pairs)
    while pairs and is_blank(pairs[-1][1]):  # A table has as many places as its longest row needs.
        pairs.pop()
    labels = tuple(str(label).strip("(). ").upper() for label, _ in pairs)
    fit = all(re.fullmatch(r"[A-Z]|\d\d?", label) for label in labels) and 2 <= len(pairs) <= len(ascii_uppercase)
    if not fit or any(text is None or isinstance(text, list | dict) for _, text in pairs):
        return Options()
    texts = tuple(
        (text.decode(errors="replace") if isinstance(text, bytes) else as_text(text)).strip() for _, text in pairs
    )
    return Options(texts, () if ascii_uppercase.startswith("".join(labels)) else labels)
