"""Lays a row's context out as files, the same way for evaluation and for training."""

import random
from collections.abc import Mapping

from sandloop.core.settings import Mode
from sandloop.tasks.rows import Rows
from sandloop.tasks.task import Task

SECTION_CHARACTERS = 8_000
DISTRACTORS = 3


def lay_out(row: Task, rows: Rows, mode: Mode, *, seed: int = 0, distractors: int = DISTRACTORS) -> dict[str, bytes]:
    """A row's input files by name.

    In plain mode a context stays whole, for the prompt. In the sandbox, several documents or a long one are split
    into sections, and a single short one is hidden among the contexts of other rows.
    """
    documents = list(row.context)
    if mode == "sandbox" and len(documents) == 1 and len(documents[0]) <= SECTION_CHARACTERS:
        chance = random.Random(f"{seed} {row.cluster}")
        others = (
            rows[index].context for index in chance.sample(rows.contexts, min(len(rows.contexts), distractors + 1))
        )
        documents += [sections(other[0])[0] for other in others if other[0] != documents[0]][:distractors]
        chance.shuffle(documents)
    files: dict[str, str] = {}
    for name, document in _numbered("document", documents):
        parts = sections(document) if mode == "sandbox" else [document]
        files |= {f"{part_name}.txt": part for part_name, part in _numbered(name, parts, "-part")}
    while files.keys() & {name.partition("/")[0] for name in row.input_files}:
        files = {f"context-{name}": text for name, text in files.items()}
    return as_bytes({**row.input_files, **files})


def as_bytes(files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}


def _numbered(stem: str, texts: list[str], infix: str = "") -> list[tuple[str, str]]:
    """Names that sort in order. A text that is alone needs no number."""
    width = len(str(len(texts)))
    return [
        (f"{stem}{infix}-{place:0{width}}" if len(texts) > 1 else stem, text) for place, text in enumerate(texts, 1)
    ]


def sections(text: str) -> list[str]:
    """Cut a text between paragraphs, or else lines, sentences or words. The sections, joined, are the text."""
    parts, start = [], 0
    while len(text) - start > SECTION_CHARACTERS:
        low, high = start + SECTION_CHARACTERS // 2, start + SECTION_CHARACTERS
        breaks = (found + len(mark) for mark in ("\n\n", "\n", ". ", " ") if (found := text.rfind(mark, low, high)) > 0)
        end = next(breaks, high)
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]
