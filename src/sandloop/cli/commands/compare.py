"""`sandloop compare`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from sandloop.cli.commands.eval import require_eval
from sandloop.cli.display.text import printable
from sandloop.cli.options import AsJson
from sandloop.core.errors import UsageError
from sandloop.core.text.wording import counted

TableFormat = Literal["markdown", "latex", "csv"]


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="An evaluation folder: the baseline.")],
    b: Annotated[Path | None, typer.Argument(metavar="B", help="Another, on the same data.")] = None,
    more: Annotated[list[Path] | None, typer.Argument(metavar="MORE", help="Others, for a table.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Also compare for each value of this column.")
    ] = None,
    table: Annotated[TableFormat | None, typer.Option(help="Print a table to paste.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give the paired difference, B less A, between evaluations."""
    require_eval()
    from sandloop.store.evaluation import unfinished_in

    folders = [a, *filter(None, [b]), *(more or ())]
    if len(folders) < 2 and not table:
        raise UsageError("compare takes two evaluation folders or more; for the figures of one, add --table markdown")
    if table and as_json:
        raise UsageError("--table and --json each say what is printed; leave one of them out")
    if len(folders) == 2 and not table:
        _show_two(folders[0], folders[1], by, as_json=as_json)
    else:
        _show_many(folders, by, table, as_json=as_json)
    for folder in folders:
        if (lacking := unfinished_in(folder)) != 0:
            by_how_much = f", by {counted(lacking, 'run')}" if lacking else ""
            print(printable(f"Not finished: {folder}{by_how_much}."), file=sys.stderr)


def _show_two(a: Path, b: Path, by: str | None, *, as_json: bool) -> None:
    from sandloop.evals.analysis import compare as evaluations
    from sandloop.viewer.wording import finding, percent, points, span

    comparison = evaluations.compare(a, b, by)
    if as_json:
        print(
            json.dumps({name: value for name, value in asdict(comparison).items() if by or name != "groups"}, indent=2)
        )
        return
    lines = [f"A: {a}", f"B: {b}", f"Settings that differ: {', '.join(comparison.changed) or 'none'}"]
    for mode, pairing in comparison.modes.items():
        lines += ["", f"{mode.capitalize()}: A {percent(pairing.a)}, B {percent(pairing.b)}"]
        lines.append(finding(pairing.difference, "B", "A"))
        if pairing.unpaired:
            lines.append(f"Left out: {counted(pairing.unpaired, 'problem')} that only one of them has scored.")
        for name, part in ((name, modes[mode]) for name, modes in comparison.groups.items() if mode in modes):
            gap = f"{points(part.difference.mean)} ({span(part.difference.ci, points)})"
            on = counted(part.difference.problems, "problem")
            lines.append(f"  {name}: A {percent(part.a)}, B {percent(part.b)}, {gap} on {on}")
    print(printable("\n".join(lines)))


def _show_many(folders: list[Path], by: str | None, form: TableFormat | None, *, as_json: bool) -> None:
    from rich.console import Console

    from sandloop.cli.display.progress import as_table
    from sandloop.evals.analysis import tables
    from sandloop.evals.analysis.standings import standings

    found = standings(folders, by)
    if not found:
        raise UsageError("none of these evaluations has a run yet; finish one first")
    if as_json:
        print(json.dumps({"standings": list(map(asdict, found))}, indent=2))
        return
    table = tables.table_of(found, by)
    if form:
        write = {"markdown": tables.markdown, "latex": tables.latex, "csv": tables.as_csv}[form]
        print(printable(write(table)), end="", flush=True)
    else:
        width = None if sys.stdout.isatty() else 10_000
        Console(highlight=False, markup=False, emoji=False, width=width).print(as_table(tables.as_rows(table)))
    notes = ["Scores are in percent and differences in points, each with its 95% interval."]
    if baselines := dict.fromkeys(each.baseline for each in found if each.baseline):
        notes.append(f"Differences are paired by problem. The baseline: {', '.join(baselines)}.")
    wholes = {each.folder: sum(mode.errors for mode in each.modes.values()) for each in found}
    notes += (f"Left out of {folder}: {counted(errors, 'failed run')}." for folder, errors in wholes.items() if errors)
    print(printable("\n".join(notes)), file=sys.stderr)
