"""`sandloop eval`."""

from typing import Annotated, Any

import typer

from sandloop.cli import options as shared
from sandloop.cli.exits import DONE, FAILED, require_extra

Scorer = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="exact, math, number, choice, f1, rouge-l, ifbench, judge, paper or FILE.py:FUNCTION. "
        "[default: what the ground truths call for]",
    ),
]
Judge = Annotated[str | None, typer.Option(metavar="PROVIDER:NAME", help="A model that grades the answers.")]
JudgeUrl = Annotated[str | None, typer.Option(metavar="URL", help="The address of the judge's server.")]


def require_eval() -> None:
    require_extra("eval", "jinja2", "math_verify", "nltk", "rouge_score", "scipy", "datasets")


def _count(help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="N", help=help)


@shared.with_options(
    shared.MODEL, shared.INPUTS, shared.CHECK, shared.PROMPT, shared.POLICY, shared.LIMITS, shared.SANDBOX
)
def evaluate(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A .csv, .jsonl, .json or .parquet file, a task folder, or one of the benchmarks math, physics, chem, "
            "biomed, long_context and instruct_follow.",
        ),
    ],
    modes: Annotated[
        str | None, typer.Option(metavar="LIST", help="The modes to run. [default: sandbox,plain]")
    ] = None,
    scorer: Scorer = None,
    judge: Judge = None,
    judge_base_url: JudgeUrl = None,
    repeats: Annotated[int | None, _count("Runs of each row in each mode. [default: 1, or the benchmark's]")] = None,
    limit: Annotated[int | None, _count("Only the first N rows.")] = None,
    jobs: Annotated[int | None, _count("Runs at once. [default: 8 a machine]", "-j", "--jobs")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, or on `local`.")] = None,
    out: shared.Out = None,
    as_json: shared.AsJson = False,
    **options: Any,
) -> None:
    """Run a data set with and without the sandbox, and compare. It resumes in an --out that it has begun."""
    require_eval()
    from sandloop.cli.progress import Board
    from sandloop.cli.signals import run_until_signalled
    from sandloop.evals.plan import plan_from
    from sandloop.evals.runner import run_evaluation

    board = Board()
    options |= {"scorer": scorer, "judge": judge, "judge_base_url": judge_base_url}
    plan = plan_from(
        data, modes=modes, repeats=repeats, limit=limit, jobs=jobs, ray=ray, out=out, on_event=board.show, **options
    )
    with board:
        summary = run_until_signalled(run_evaluation(plan, out, board.show, board.watch))
    board.conclude(summary, as_json=as_json)
    raise typer.Exit(FAILED if any(mode.errors for mode in summary.modes.values()) else DONE)
