"""How a training has gone, and its latest episodes."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from sandloop.core.text.wording import counted
from sandloop.store import training
from sandloop.store.verdict import Verdict, read_verdict
from sandloop.viewer.endings import Advice, resuming
from sandloop.viewer.folders import Entry, describe, find, training_status
from sandloop.viewer.training.curves import curves, value_of, window_of

MOST_EPISODES = 1000
_MOST_CAUSES = 20


@dataclass(frozen=True, slots=True)
class Episode:
    folder: Path
    entry: Entry
    verdict: Verdict | None

    @property
    def failed(self) -> bool:
        has_no_score = self.verdict is not None and self.verdict.score is None
        return has_no_score or self.entry.status in ("error", "killed", "unreadable")


class Progress:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings, self.metrics = training.read_training(folder)
        self.status = training_status(folder, self.settings, self.metrics)
        self.step = self.metrics[-1]["step"] if self.metrics else 0
        self.curves = curves(self.metrics)
        self._rewards = self._values("reward")
        self.window = window_of(len(self._rewards))

    @property
    def headline(self) -> str:
        rewards, window = self._rewards, self.window
        if not rewards:
            return "No step has a reward." if self.metrics else "No step has ended yet."
        if len(rewards) == 1:
            return f"The one step with a reward has {rewards[0]:.3g}."
        first, last = f"{fmean(rewards[:window]):.3g}", f"{fmean(rewards[-window:]):.3g}"
        moved = f"began and ended at {first}" if first == last else f"went from {first} to {last}"
        return f"Over {counted(self.step, 'step')}, the reward {moved}."

    def _values(self, name: str) -> list[float]:
        return [value for line in self.metrics if (value := value_of(line, name)) is not None]

    def mean(self, name: str) -> float | None:
        return fmean(values) if (values := self._values(name)) else None

    def advice(self, *, is_exported: bool) -> Advice | None:
        if self.status != "unfinished":
            return None
        saved, spent = training.last_checkpoint(self.folder)[0], training.read_spent(self.folder)
        is_saved = any((self.folder / name).is_dir() for name in (training.MODEL, training.ADAPTER))
        more = ["--budget", f"{2 * spent:.3g}"] if spent and is_saved else []
        cause = (
            "Its budget was spent, or it was interrupted," if more else "It was interrupted or killed, or it failed,"
        )
        kept = f"The last checkpoint is of step {saved:,}." if saved else "It has no checkpoint, so it will begin anew."
        happened = f"{cause} after {self.step:,} of {counted(self.settings.get('steps', 0), 'step')}. {kept}"
        cure, command = resuming("train", self.folder, self.settings, *more, is_exported=is_exported)
        return Advice("This training did not finish", happened, cure, command)

    def causes(self) -> list[tuple[str, list[str]]]:
        """Why episodes had no score, the latest first, each with its steps."""
        steps: dict[str, list[str]] = {}
        for line in reversed(self.metrics):
            for error in line.get("errors", ()):
                steps.setdefault(str(error), []).append(str(line["step"]))
        return list(steps.items())[:_MOST_CAUSES]

    def episodes(self) -> list[Episode]:
        """Those that failed come first, and then those that hit a limit."""
        found = sorted(find(self.folder / training.RUNS, 1), key=lambda each: each[1])
        episodes = [Episode(Path(each[1]), describe(each), read_verdict(Path(each[1]))) for each in found]
        return sorted(episodes, key=lambda each: (not each.failed, each.entry.status == "done"))[:MOST_EPISODES]
