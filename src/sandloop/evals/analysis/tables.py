"""Standings as a table to paste: Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from sandloop.evals.analysis.standings import Standing
from sandloop.store.summary import Interval

_IN_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
_IN_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}"}
_IN_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


class Figure(NamedTuple):
    value: float
    ci: Interval
    is_signed: bool = False

    def __str__(self) -> str:
        value, low, high = (f"{100 * each:{'+' * self.is_signed}z.1f}" for each in (self.value, *self.ci))
        return f"{value} ({low}, {high})"


Cell = str | int | Figure | None
Table = dict[str, list[Cell]]  # By heading.


def table_of(standings: Sequence[Standing], by: str | None = None) -> Table:
    """A column that would be empty, or a name that would be the same in every line, is left out."""
    modes = dict.fromkeys(mode for each in standings for mode in each.modes)
    is_plain = len({(each.model, each.data) for each in standings}) == len({each.folder for each in standings})
    table: Table = {
        f"{by} ": [each.group for each in standings],  # The space keeps it apart from our own headings.
        "Folder": [None if is_plain else each.folder for each in standings],
        "Model": [each.model for each in standings],
        "Data": [each.data for each in standings] if len({each.data for each in standings}) > 1 else [],
        "Scorer": [each.scorer for each in standings] if len({each.scorer for each in standings}) > 1 else [],
        "Problems": [max(mode.problems for mode in each.modes.values()) for each in standings],
    }
    for mode in modes:
        summaries = (each.modes.get(mode) for each in standings)
        table[mode.capitalize()] = [
            Figure(each.score or 0, each.ci) if each and each.ci else None for each in summaries
        ]
    gaps = {"Sandbox less plain": [each.difference for each in standings]}
    gaps |= {
        f"{mode.capitalize()} less baseline": [each.against_baseline.get(mode) for each in standings] for mode in modes
    }
    for heading, differences in gaps.items():
        table[heading] = [Figure(each.mean, each.ci, is_signed=True) if each else None for each in differences]
    return {heading: cells for heading, cells in table.items() if any(cell is not None for cell in cells)}


def as_rows(table: Table) -> list[list[str]]:
    """With the headings first."""
    columns = ([heading, *cells] for heading, cells in table.items())
    return [["" if cell is None else " ".join(str(cell).split()) for cell in row] for row in zip(*columns, strict=True)]


def markdown(table: Table) -> str:
    headings, *rows = ([re.sub(r"[\\|*_`<>\[\]&~$]", r"\\\g<0>", cell) for cell in row] for row in as_rows(table))
    rule = ["---" if _is_text(cells) else "---:" for cells in table.values()]
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *rows))


def latex(table: Table) -> str:
    """For the package booktabs."""

    def written(cell: str, is_text: bool) -> str:
        if is_text or "(" not in cell:
            return cell.translate(str.maketrans(_IN_LATEX))
        value, interval = cell.split(" ", 1)
        return f"${value}$ {{\\scriptsize ${interval}$}}"

    kinds = [_is_text(cells) for cells in table.values()]
    headings, *rows = as_rows(table)
    lines = [
        " & ".join(written(heading, True) for heading in headings),
        *(" & ".join(map(written, row, kinds)) for row in rows),
    ]
    first, *rest = (f"{line} \\\\" for line in lines)
    opening = f"\\begin{{tabular}}{{{''.join('l' if is_text else 'r' for is_text in kinds)}}}"
    return "\n".join([opening, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}", ""])


def as_csv(table: Table) -> str:
    """A figure has three columns, in points. A name that a spreadsheet would take for a formula is marked as text."""
    columns: list[list[object]] = []
    for heading, cells in table.items():
        if any(isinstance(cell, Figure) for cell in cells):
            figures = [(cell.value, *cell.ci) if isinstance(cell, Figure) else None for cell in cells]
            for at, part in enumerate(("", " low", " high")):
                columns.append([heading + part, *(each and f"{100 * each[at]:z.3f}" for each in figures)])
        else:
            names = (heading.strip(), *cells)
            columns.append([re.sub(r"^(?=[=+@\t\r]|-(?![\d.]+$))", "'", n) if isinstance(n, str) else n for n in names])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def _is_text(cells: Sequence[Cell]) -> bool:
    return any(isinstance(cell, str) for cell in cells)
