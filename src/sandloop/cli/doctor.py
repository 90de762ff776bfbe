"""`sandloop doctor`."""

import json
from dataclasses import asdict
from typing import Any

import typer

from sandloop.cli.exits import DONE, FAILED
from sandloop.cli.options import MODEL, AsJson, with_options
from sandloop.cli.text import printable


@with_options({name: MODEL[name] for name in ("model", "base_url")})
def doctor(as_json: AsJson = False, **options: Any) -> None:
    """Say what works on this machine, and how to mend what does not."""
    from rich.console import Console
    from rich.text import Text

    from sandloop.cli.signals import run_until_signalled
    from sandloop.runs.doctor import examine

    findings, ready = run_until_signalled(examine(options))
    if as_json:
        print(json.dumps({"ready": ready, "findings": [asdict(finding) for finding in findings]}))
    else:
        console = Console(highlight=False, soft_wrap=True)
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            mark = ("ok  ", "green") if finding.ok else ("no  ", "yellow")
            console.print(Text.assemble(mark, (f"{finding.subject:{width}}  ", "bold"), printable(finding.detail)))
            if finding.cure:
                console.print(Text(f"{'':{width + 6}}{printable(finding.cure)}", "cyan"))
        console.print(
            "\nsandloop can run tasks here." if ready else "\nsandloop needs a sandbox and a model: see above."
        )
    raise typer.Exit(DONE if ready else FAILED)
