"""Exit statuses, and the refusal of a command whose extra is missing."""

from importlib.util import find_spec

from sandloop.core.errors import UsageError

DONE, STOPPED, WRONG_USE, FAILED, INTERRUPTED = 0, 1, 2, 3, 130


def status_of(stop_reason: str) -> int:
    return {"done": DONE, "error": FAILED, "interrupted": INTERRUPTED}.get(stop_reason, STOPPED)


def require_extra(extra: str, *modules: str) -> None:
    """Name the extra that a command lacks."""
    if not all(map(find_spec, modules)):
        raise UsageError(f"this command needs sandloop's `{extra}` extra (in a clone: pip install '.[{extra}]')")
