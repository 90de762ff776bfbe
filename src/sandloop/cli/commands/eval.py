"""`sandloop eval`."""

from typing import Annotated, Any

import typer

from sandloop.cli import options as shared
from sandloop.cli.exits import DONE, FAILED, STOPPED, require_extra
from sandloop.evals.settings import EvalSettings
from sandloop.runs.options.settings import KINDS
from sandloop.tasks.settings import DataSettings, Scoring


def require_eval() -> None:
    require_extra("eval", "jinja2", "math_core", "math_verify", "nltk", "rouge_score", "scipy", "datasets")


@shared.with_options(shared.flags(EvalSettings, DataSettings, Scoring, *KINDS, but="mode publish keep"))
def evaluate(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A .csv, .jsonl, .json or .parquet file, compressed or not; hf:OWNER/NAME[:CONFIG][@SPLIT]; a task "
            "folder, or a folder of Harbor tasks; or one of the benchmarks math, physics, chem, biomed, long_context "
            "and instruct_follow.",
        ),
    ],
    out: shared.Out = None,
    as_json: shared.AsJson = False,
    **options: Any,
) -> None:
    """Run a data set with and without the sandbox, and compare. It resumes in an --out that it has begun."""
    require_eval()
    from sandloop.cli.display.progress import Board
    from sandloop.cli.signals import run_until_signalled
    from sandloop.evals.plan import plan_from
    from sandloop.evals.runner import run_evaluation

    board = Board()
    plan = plan_from(data, out=out, on_event=board.show, **options)
    with board:
        summary = run_until_signalled(run_evaluation(plan, out, board.show, board.watch))
    board.conclude(summary, as_json=as_json)
    wanting = summary.unfinished or summary.failing_solutions or summary.passing_untouched
    raise typer.Exit(FAILED if any(mode.errors for mode in summary.modes.values()) else STOPPED if wanting else DONE)
