"""The training folder: what it holds, and reading it. Nothing here needs the `train` extra."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandloop.core.editions import EDITION
from sandloop.core.errors import UsageError
from sandloop.store.markers import read_marker
from sandloop.store.writing import append_whole, write_atomically

FORMAT = 1
MARKER = "training.json"  # Written first: `format` and `settings`.
METRICS = "metrics.jsonl"
CURVE = "reward.png"
CHECKPOINTS = "checkpoints"
RUNS = "runs"  # The latest step's rollouts.
WARM_MODEL = "warm-start"
MODEL = "model"
ADAPTER = "adapter"  # In place of the model, on request.
SPENT = "spent.json"  # What the judge has cost, in steps that were lost too.


@dataclass(frozen=True, slots=True)
class Training:
    """What a training has left."""

    model: str  # `local:PATH`, to give as `model=`.
    folder: Path
    metrics: list[dict[str, Any]]  # The lines of `metrics.jsonl`.
    unfinished: int = 0  # The steps that a spent budget has left undone.


def read_settings(folder: Path) -> dict[str, Any]:
    """The settings of a training, finished or not. Refuses any other folder."""
    if not any((folder / name).exists() for name in (MARKER, METRICS)):
        raise UsageError(f"{folder} is not a training folder; name one that `sandloop train` wrote")
    return read_marker(folder / MARKER, FORMAT, ("model", "data", "config"))


def is_training(folder: Path) -> bool:
    """Whether a folder is one, even if it lacks a file."""
    return (folder / MARKER).is_file() or ((folder / METRICS).is_file() and (folder / CURVE).is_file())


def read_training(folder: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The settings, and a line for each step so far."""
    settings = read_settings(folder)
    if (folder / CURVE).exists() and not (folder / METRICS).exists():
        raise UsageError(f"{folder / METRICS} is missing; restore it from a copy")
    return settings, read_metrics(folder)


def edition_of(folder: Path) -> int:
    """That of the wording under which the weights in a folder were trained, or else today's."""
    has_learnt = (folder / MARKER).exists() and (last_checkpoint(folder)[1] or (folder / WARM_MODEL).exists())
    return int(read_settings(folder).get("edition", 1)) if has_learnt else EDITION


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """A line for each step so far. A last one that a kill has left unfinished is passed over."""
    path, steps = folder / METRICS, []
    with suppress(FileNotFoundError):
        for number, text in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
            try:
                steps.append({**(fields := json.loads(text)), "step": int(fields["step"])})
            except (ValueError, LookupError, TypeError, RecursionError):
                raise UsageError(f"{path} is damaged at line {number}; restore it, or remove that line") from None
    return steps


def add_metrics(folder: Path, line: Mapping[str, Any]) -> None:
    append_whole(folder / METRICS, f"{json.dumps(line)}\n".encode())


def read_spent(folder: Path) -> float:
    try:
        return float(json.loads((folder / SPENT).read_bytes())["dollars"])
    except FileNotFoundError:
        return 0
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{folder / SPENT} is damaged; remove it to count from nothing") from None


def write_spent(folder: Path, dollars: float) -> None:
    write_atomically(folder / SPENT, json.dumps({"format": FORMAT, "dollars": dollars}).encode())


def last_checkpoint(folder: Path) -> tuple[int, Path | None]:
    """The newest checkpoint that was written to its end, and its step."""
    whole: list[tuple[int, Path | None]] = [(0, None)]
    for state in (folder / CHECKPOINTS).glob("checkpoint-*/trainer_state.json"):  # The trainer writes it last.
        with suppress(ValueError, LookupError, TypeError):
            whole.append((json.loads(state.read_bytes())["global_step"], state.parent))
    return max(whole, key=lambda found: found[0])
