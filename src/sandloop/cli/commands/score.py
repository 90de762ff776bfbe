"""`sandloop score`."""

import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import typer

from sandloop.cli.commands.eval import require_eval
from sandloop.cli.exits import DONE, FAILED
from sandloop.cli.options import flags, with_options
from sandloop.core.errors import UsageError
from sandloop.tasks.settings import Scoring


@with_options(flags(Scoring))
def score(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Rows with an answer and a ground_truth, or an evaluation folder.")
    ],
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="DIR", help="Also write a copy of that folder with the new scores."),
    ] = None,
    **options: Any,
) -> None:
    """Score saved answers, and print a line of JSON for each."""
    require_eval()
    from sandloop.cli.display.progress import Board
    from sandloop.cli.signals import run_until_signalled
    from sandloop.core.text.wording import counted
    from sandloop.evals.rescoring import score_folder
    from sandloop.evals.saved import score_file
    from sandloop.tasks.scorers.grading import judge_settings
    from sandloop.viewer.wording import percent

    if out and not file.is_dir():
        raise UsageError("-o makes a copy of an evaluation; name its folder, or leave -o out")
    judge, show = judge_settings(options["judge"], options["judge_base_url"]), Board().show

    async def of_the_folder() -> AsyncIterator[dict[str, Any]]:
        async for line in score_folder(file, options["scorer"], judge, out, show):
            failure = {"error": line.error} if line.score is None else {}
            yield {"id": line.id, "mode": line.mode, "repeat": line.repeat, "score": line.score, **failure}

    async def work() -> int:
        points, scored, failed = 0.0, 0, 0
        async for line in of_the_folder() if file.is_dir() else score_file(file, options["scorer"], judge, show):
            print(json.dumps(line, default=str))
            points += line["score"] or 0
            scored += line["score"] is not None
            failed += line["score"] is None
        sys.stdout.flush()
        mean = f"Mean {percent(points / scored)} over {counted(scored, 'row')}" if scored else "No row has a score"
        print(f"{mean}; {failed:,} failed" if failed else mean, file=sys.stderr)
        return FAILED if failed else DONE

    raise typer.Exit(run_until_signalled(work()))
