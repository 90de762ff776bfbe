"""What an evaluation needs to know of a run, read from its folder wherever and whenever it was made."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from sandloop.core.events import StopReason
from sandloop.core.messages import Call, Usage
from sandloop.evals.analysis.abilities import abilities_used
from sandloop.store.run import EVENTS, RESULT


@dataclass(frozen=True, slots=True)
class Outcome:
    answer: str = ""
    stop_reason: StopReason = "error"
    steps: int = 0
    usage: Usage = Usage()
    interventions: int = 0
    error: str | None = None
    tokens: int = 0
    seconds: float = 0
    abilities: dict[str, int] = field(default_factory=dict)
    refused: bool = False  # The provider would refuse every other run too.

    @property
    def failed(self) -> bool:
        """Whether the run ended through no doing of the model's."""
        return self.stop_reason in ("error", "interrupted")


def read_outcome(folder: Path) -> Outcome:
    abilities: Counter[str] = Counter()
    times = []
    try:
        result = json.loads((folder / RESULT).read_bytes())
        with (folder / EVENTS).open("rb") as events:
            for event in (json.loads(line) for line in events if line.endswith(b"\n")):
                times.append(event["time"])
                if event["type"] == "reply":
                    calls = (Call(call["id"], call["name"], call["arguments"]) for call in event["calls"])
                    abilities.update(abilities_used(calls))
        fields = {name: result[name] for name in ("answer", "stop_reason", "steps", "interventions", "error", "tokens")}
        seconds = round(max(times) - min(times), 3) if times else 0
        return Outcome(**fields, usage=Usage(**result["usage"]), seconds=seconds, abilities=dict(abilities))
    except (OSError, ValueError, LookupError, TypeError) as error:
        return Outcome(error=f"the run left no readable {RESULT} and {EVENTS} ({error})")
