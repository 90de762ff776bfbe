"""sandloop inside Harbor: its sandbox as an environment, and its loop as an agent. Each works without the other."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """On first use, since an environment needs none of the models' libraries."""
    if name not in ("Agent", "Environment"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.lower()}"), name)
