"""`sandloop train`."""

import json
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from sandloop.cli import options as shared
from sandloop.cli.exits import DONE, INTERRUPTED, STOPPED, require_extra
from sandloop.runs.options.settings import KINDS
from sandloop.tasks.settings import NOT_FOR_TRAINING, DataSettings, Scoring

_FLAGS = shared.flags(
    DataSettings,
    Scoring,
    *KINDS,
    but=" ".join(NOT_FOR_TRAINING),
    model="The model to train, as local:NAME with a Hugging Face id or a folder.",
    max_steps="Replies in one episode. [default: 100, or 4 on a CPU]",
    budget="Stop after the step in which the judge has cost this much in all. It can be resumed.",
    policy="A policy of `protect` rules only.",
)


@shared.with_options(_FLAGS)
def train(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="As for eval, or instruct_pretrain for the paper's training set.")
    ],
    steps: Annotated[int | None, typer.Option(metavar="N", help="Updates of the weights. [default: 150]")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="TRL's settings and LoRA's, as YAML.")] = None,
    warm_start: Annotated[
        Path | None, typer.Option(metavar="EVAL_DIR", help="First imitate the successful runs of this evaluation.")
    ] = None,
    adapter: Annotated[
        bool, typer.Option("--adapter", help="Keep LoRA's adapter apart, and save no merged model.")
    ] = False,
    out: shared.Out = None,
    as_json: shared.AsJson = False,
    **options: Any,
) -> None:
    """Teach a model to use the sandbox, by reinforcement learning. It resumes in an --out that it has begun."""
    require_extra("train", "trl", "peft", "accelerate", "matplotlib", "datasets", "math_verify", "rouge_score")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    from sandloop.cli.display.train_progress import TrainingBoard

    try:
        with TrainingBoard() as board, redirect_stdout(sys.stderr):  # TRL's loggers print.
            from sandloop.training.plan import plan_from
            from sandloop.training.runner import run_training

            plan = plan_from(
                data,
                out=out,
                steps=steps,
                config=config,
                warm_start=warm_start,
                adapter=adapter,
                on_event=board.show,
                **options,
            )
            board.expect(plan.folder, plan.recipe.trl.max_steps, plan.recipe.trl.generation_batch_size)
            trained = run_training(plan, board.show, board.watch)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    if board.speaks:
        print(json.dumps({"model": trained.model, **trained.metrics[-1]}) if as_json else trained.model)
    raise typer.Exit(STOPPED if trained.unfinished else DONE)
