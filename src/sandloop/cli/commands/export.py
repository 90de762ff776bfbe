"""`sandloop export`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from sandloop.core.errors import UsageError
from sandloop.core.events import Event, Notice
from sandloop.core.settings import Mode


def export(
    folder: Annotated[Path, typer.Argument(metavar="EVAL_DIR", help="An evaluation folder.")],
    min_score: Annotated[float, typer.Option(metavar="SCORE", help="The least that counts as good.")] = 1,
    mode: Annotated[Mode, typer.Option(help="The runs to take.")] = "sandbox",
    form: Annotated[
        Literal["transformers", "openai"],
        typer.Option("--format", help="For TRL and its kin, or OpenAI's fine-tuning."),
    ] = "transformers",
) -> None:
    """Print an evaluation's good runs as a chat data set for other trainers, a line of JSON for each."""
    from sandloop.core.text.wording import counted
    from sandloop.integrations.chats import chats

    def warn(event: Event) -> None:
        if isinstance(event, Notice):
            print(f"warning: {event.text}", file=sys.stderr)

    if not 0 < min_score <= 1:
        raise UsageError(f"--min-score must be above 0 and at most 1, not {min_score:g}")
    count = 0
    for chat in chats(folder, mode, min_score, form, warn):
        print(json.dumps(chat))
        count += 1
    sys.stdout.flush()
    print(f"Exported {counted(count, 'run')}", file=sys.stderr)
