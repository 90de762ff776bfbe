"""`sandloop compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sandloop.cli.commands.eval import require_eval
from sandloop.cli.display.text import printable
from sandloop.cli.options import AsJson


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="An evaluation folder: the baseline.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another, on the same data.")],
    as_json: AsJson = False,
) -> None:
    """Give the paired difference, B less A, between two evaluations."""
    require_eval()
    from sandloop.core.text.wording import counted
    from sandloop.evals.analysis import compare as evaluations
    from sandloop.viewer.wording import finding, percent

    comparison = evaluations.compare(a, b)
    if as_json:
        print(json.dumps(asdict(comparison), indent=2))
        return
    lines = [f"A: {a}", f"B: {b}", f"Settings that differ: {', '.join(comparison.changed) or 'none'}"]
    for mode, pairing in comparison.modes.items():
        lines += ["", f"{mode.capitalize()}: A {percent(pairing.a)}, B {percent(pairing.b)}"]
        lines.append(finding(pairing.difference, "B", "A"))
        if pairing.unpaired:
            lines.append(f"Left out: {counted(pairing.unpaired, 'problem')} that only one of them has scored.")
    print(printable("\n".join(lines)))
