"""Give any language model a computer: a disposable Linux sandbox and three tools.

What `__all__` lists is public and stays compatible. The rest is private.
"""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would be most of the time before the command can handle Ctrl-C.

if TYPE_CHECKING:
    from sandloop.core.errors import (
        ContextOverflowError,
        ProviderError,
        SandboxError,
        SandloopError,
        TransientError,
        UsageError,
    )
    from sandloop.core.events import (
        Added,
        Event,
        Finished,
        Intervention,
        Network,
        Notice,
        Output,
        Piece,
        Retraction,
        Shortened,
        Spent,
        Started,
        StopReason,
    )
    from sandloop.core.messages import Call, Image, Message, Reply, Sample, System, ToolResult, Usage, User
    from sandloop.core.model import Abilities, Model, ModelEvent, Request
    from sandloop.core.sandbox import BasicSandbox, Completed, Executed, FullSandbox, Sandbox, Snapshot
    from sandloop.core.toolbox import Tool
    from sandloop.evals.api import evaluate
    from sandloop.governor.judges.step import Step
    from sandloop.runs.api import arun, open_sandbox, run
    from sandloop.runs.session import Session
    from sandloop.sandbox.blocking import BlockingSandbox, BlockingSnapshot
    from sandloop.store.run import Result
    from sandloop.store.summary import Difference, Group, ModeSummary, Summary
    from sandloop.store.training import Training
    from sandloop.tasks.task import Episode, Task
    from sandloop.training.api import train
else:

    def __getattr__(name):  # Loaded on first use, so that the command starts at once.
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"sandloop.{module}"), name)
        raise AttributeError(f"module 'sandloop' has no attribute {name!r}")

    def __dir__():
        return __all__


_HOMES = {
    "core.errors": (
        "ContextOverflowError",
        "ProviderError",
        "SandboxError",
        "SandloopError",
        "TransientError",
        "UsageError",
    ),
    "core.events": (
        "Added",
        "Event",
        "Finished",
        "Intervention",
        "Network",
        "Notice",
        "Output",
        "Piece",
        "Retraction",
        "Shortened",
        "Spent",
        "Started",
        "StopReason",
    ),
    "core.messages": ("Call", "Image", "Message", "Reply", "Sample", "System", "ToolResult", "Usage", "User"),
    "core.model": ("Abilities", "Model", "ModelEvent", "Request"),
    "core.sandbox": ("BasicSandbox", "Completed", "Executed", "FullSandbox", "Sandbox", "Snapshot"),
    "core.toolbox": ("Tool",),
    "evals.api": ("evaluate",),
    "governor.judges.step": ("Step",),
    "runs.api": ("arun", "open_sandbox", "run"),
    "runs.session": ("Session",),
    "sandbox.blocking": ("BlockingSandbox", "BlockingSnapshot"),
    "store.run": ("Result",),
    "store.summary": ("Difference", "Group", "ModeSummary", "Summary"),
    "store.training": ("Training",),
    "tasks.task": ("Episode", "Task"),
    "training.api": ("train",),
}

__all__ = [
    "Abilities",
    "Added",
    "BasicSandbox",
    "BlockingSandbox",
    "BlockingSnapshot",
    "Call",
    "Completed",
    "ContextOverflowError",
    "Difference",
    "Episode",
    "Event",
    "Executed",
    "Finished",
    "FullSandbox",
    "Group",
    "Image",
    "Intervention",
    "Message",
    "ModeSummary",
    "Model",
    "ModelEvent",
    "Network",
    "Notice",
    "Output",
    "Piece",
    "ProviderError",
    "Reply",
    "Request",
    "Result",
    "Retraction",
    "Sample",
    "Sandbox",
    "SandboxError",
    "SandloopError",
    "Session",
    "Shortened",
    "Snapshot",
    "Spent",
    "Started",
    "Step",
    "StopReason",
    "Summary",
    "System",
    "Task",
    "Tool",
    "ToolResult",
    "Training",
    "TransientError",
    "Usage",
    "UsageError",
    "User",
    "arun",
    "evaluate",
    "open_sandbox",
    "run",
    "train",
]
