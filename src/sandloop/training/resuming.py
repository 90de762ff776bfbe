"""Takes a folder for a new training, or winds it back for more of the same one."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.options import stored_defaults
from sandloop.runs.options.settings import KINDS
from sandloop.store.locks import holding
from sandloop.store.markers import write_marker
from sandloop.store.training import FORMAT, MARKER, METRICS, WARM_MODEL, last_checkpoint, read_metrics, read_settings
from sandloop.store.writing import write_atomically

# These say how long to go on, where things are or how to keep house, and not what is learnt.
_MAY_CHANGE = {"data", "steps", "inputs", "policy", "judge_base_url", "warm_start", "edition", "command"}
_HOUSEKEEPING = ("save_", "log", "report_", "run_name", "max_steps", "vllm_server_", "activation_checkpointing")


@contextmanager
def take_folder(folder: Path, settings: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder for a new training, or wind it back to its last checkpoint for more of the same one."""
    with holding(folder, "training"):
        _begin(folder, json.loads(json.dumps(settings)))
        yield


def _begin(folder: Path, settings: dict[str, Any]) -> None:
    step, checkpoint = last_checkpoint(folder)
    if (folder / MARKER).exists() or (checkpoint and (folder / METRICS).exists()):
        before = read_settings(folder)
        if checkpoint or (folder / WARM_MODEL).exists():  # Else nothing would be lost, so any settings may start anew.
            _check_same(folder, before, settings)
        if checkpoint:
            _check_whole(folder, checkpoint)
        if step > settings["steps"]:
            raise UsageError(f"{folder} has been trained for {step} steps; raise --steps, or give -o a new folder")
    elif any(not entry.name.endswith(".partial") for entry in folder.iterdir()):
        raise UsageError(f"{folder} is not empty and holds no training; give -o a new folder")
    write_marker(folder / MARKER, FORMAT, settings)
    kept = (f"{json.dumps(line)}\n" for line in read_metrics(folder) if line["step"] <= step)
    write_atomically(folder / METRICS, "".join(kept).encode())


def _check_whole(folder: Path, checkpoint: Path) -> None:
    """The trainer would fail on these with a traceback or, without its optimizer, quietly go on in another way."""
    from safetensors import SafetensorError, safe_open

    cure = f"restore it from a copy, or remove {checkpoint} to go on from before it"
    if not (folder / METRICS).exists():
        raise UsageError(f"{folder / METRICS} is missing; restore it from a copy, or put an empty file in its place")
    files = sorted(checkpoint.iterdir())
    for name in ("model.safetensors", "optimizer.pt", "scheduler.pt"):
        if not any(name.partition(".")[0] in file.name or file.is_dir() for file in files if file.suffix != ".json"):
            raise UsageError(f"{checkpoint / name} is missing; {cure}")
    for file in files:
        try:
            if file.suffix == ".safetensors":
                safe_open(file, "numpy")
            elif file.suffix == ".json":
                json.loads(file.read_bytes())
            elif file.suffix in (".pt", ".pth"):
                zipfile.ZipFile(file).close()
        except (SafetensorError, ValueError, zipfile.BadZipFile):
            raise UsageError(f"{file} is damaged; {cure}") from None


def _check_same(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    defaults = stored_defaults(*KINDS) | {"scorer_values_digest": now.get("scorer_values_digest")}
    newer = {name: value for name, value in defaults.items() if name in now}
    old, new = _lasting({**newer, **before}), _lasting(now)
    changes = [
        name if name.startswith("the ") else f"{name} (was {old.get(name)}, is {new.get(name)})"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
    if changes:
        raise UsageError(
            f"cannot resume in {folder}, since this has changed: {'; '.join(changes)}. "
            "Go back to what it was, or give -o a new folder"
        )


def _lasting(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that must stay the same, under the names by which a user knows them."""
    lasting = {key: value for key, value in settings["config"].items() if not key.startswith(_HOUSEKEEPING)}
    for name, value in settings.items():
        if name.endswith("_digest"):
            lasting[f"the {name.removesuffix('_digest').replace('_', ' ')}"] = value
        elif name not in (*_MAY_CHANGE, "config"):
            lasting[f"--{name.replace('_', '-')}"] = value
    return lasting
