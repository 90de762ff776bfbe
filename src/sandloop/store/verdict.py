"""How a run was graded in its sandbox or in a training. That cannot be done again, so its folder keeps it."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from sandloop.store.writing import write_atomically

FORMAT = 1
VERDICT, OUTPUT = "verdict.json", "verifier.txt"
OUTPUT_BYTES = 2**20  # The end of it is kept.


@dataclass(frozen=True, slots=True)
class Verdict:
    score: float | None
    error: str | None = None  # Why there is no score.
    rewards: dict[str, float] = field(default_factory=dict)  # By name, as a Harbor task gave them.
    output: str = ""

    def save(self, run: Path) -> None:
        if self.output:
            write_atomically(run / OUTPUT, self.output.encode(errors="replace"))
        fields = {"format": FORMAT, "score": self.score, "error": self.error, "rewards": self.rewards}
        write_atomically(run / VERDICT, f"{json.dumps(fields, indent=2)}\n".encode())


_VERDICT = TypeAdapter(Verdict)


def read_verdict(run: Path) -> Verdict | None:
    """None if the run has none that can be read. A folder from elsewhere may hold links, which are not followed."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if not any((run / name).is_symlink() for name in (VERDICT, OUTPUT)):
            output = (run / OUTPUT).read_text(encoding="utf-8", errors="replace") if (run / OUTPUT).is_file() else ""
            return _VERDICT.validate_python({**json.loads((run / VERDICT).read_bytes()), "output": output})
    return None
