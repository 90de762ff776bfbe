"""What DATA names: checked rows, their scorer, and how each is put to a model. Evaluation and training share this."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from pathlib import Path

from sandloop.agent.prompts import MACHINE, Prompt
from sandloop.core.editions import EDITION, FIRST
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.core.settings import Mode, SandboxSettings
from sandloop.tasks.harbor.folder import CONFIG
from sandloop.tasks.layout import DISTRACTORS, lay_out
from sandloop.tasks.rows import COLUMNS, Rows
from sandloop.tasks.scorers.picking import pick_scorer
from sandloop.tasks.scorers.registry import SCORERS, VERIFIER, load_scorer
from sandloop.tasks.scorers.scorer import Scorer
from sandloop.tasks.settings import ScorerOption
from sandloop.tasks.sources import hub
from sandloop.tasks.sources.folders import PAPERS_PROMPT, TaskFolder
from sandloop.tasks.sources.harbor import harbor_rows, task_folders
from sandloop.tasks.sources.hints import hint_for
from sandloop.tasks.sources.objects import Objects, object_records
from sandloop.tasks.sources.roles import named_columns, with_roles
from sandloop.tasks.sources.tables import Record, read_records
from sandloop.tasks.task import Task

_SPLITS = ("test", "train", "validation")  # A file with such a name is known by its folder too.
OBJECTS = "rows"  # The name of data that a program gives.

Data = str | PathLike[str] | Objects


@dataclass(frozen=True, slots=True)
class Reading:
    """The options that bear on which rows there are."""

    roles: tuple[str, ...] = ()
    limit: int | None = None
    splits: tuple[str, ...] = ("test", "validation")  # Of a data set on the Hub, the first that it has.
    sandbox: SandboxSettings = SandboxSettings()
    runs_here: bool = True  # And not on a cluster, whose machines are not known yet.


@dataclass(frozen=True, slots=True)
class Suite:
    """A data set, ready to run."""

    name: str
    rows: Rows
    scorer: Scorer
    repeats: int = 1  # Unless the user says otherwise.
    prompt: Prompt | None = None  # For sandbox mode, in place of the built-in one.
    task_folder: TaskFolder | None = None
    advice: str = ""
    distinct_first: bool = False  # Whether `--limit` passes over rows that repeat earlier ones, while there are others.
    verifies: bool = False  # Whether a row's own verifier goes before the scorer.
    is_harbor: bool = False
    refused: Mapping[str, str] = field(default_factory=dict)  # The tasks that are left out, each with the cause.

    def has_a_canary(self) -> bool:
        return self.is_harbor and any(row.harbor and row.harbor.has_a_canary() for row in self.rows)

    def is_graded_in_the_sandbox(self, row: Task) -> bool:
        return bool(self.scorer.of_episode) or (self.verifies and row.has_verifier)

    def pose(
        self,
        row: Task,
        mode: Mode,
        *,
        seed: int = 0,
        distractors: int = DISTRACTORS,
        instruct: bool = True,
        advise: bool = True,
    ) -> tuple[str, dict[str, bytes]]:
        """A row's task and files, for an episode. `instruct` adds how to state the answer, and a benchmark's advice."""
        files = lay_out(row, self.rows, mode, seed=seed, distractors=distractors)
        if self.task_folder:
            return self.task_folder.plain_task(row, files) if mode == "plain" else (row.as_asked, files)
        instruct &= not self.is_graded_in_the_sandbox(row) or bool(self.advice)
        added = [self.advice if advise and mode == "sandbox" else "", self.scorer.instruction(row)] if instruct else []
        return "\n\n".join(filter(None, [row.as_asked, " ".join(filter(None, added))])), files


def load_suite(
    data: Data,
    scorer: ScorerOption = None,
    *,
    judged: bool = False,
    on_event: Listener = ignore,
    edition: int = EDITION,
    reading: Reading = Reading(),
) -> Suite:
    """Read DATA, and check every row. `judged` says that a judge is at hand."""
    chosen = load_scorer(scorer) if scorer else None

    def checked(records: Iterable[Record], source: object) -> Rows:
        need_truths = not (chosen and chosen.of_episode)
        if not (rows := Rows(with_roles(records, reading.roles), edition, need_truths=need_truths)):
            raise UsageError(f"{source} has no rows; give each question a row, with its answer")
        return rows

    def of(name: str, rows: Rows) -> Suite:
        suite = Suite(name, rows, chosen or default_scorer(rows, judged, on_event, edition), verifies=not chosen)
        if rows.other_columns:
            on_event(Notice(f"Columns that the model does not see: {', '.join(rows.other_columns[:10])}"))
        return suite

    if not isinstance(data, str | PathLike):
        suite = of(OBJECTS, checked(object_records(data, "the data", reading.limit), "the data"))
    elif isinstance(data, str) and hub.is_on_the_hub(data):
        name, table = hub.hub_table(data, reading.splits)
        suite = of(name, checked(object_records(table, name), name))
    elif ((path := Path(data).expanduser()) / "config.yaml").is_file() and not (path / CONFIG).exists():
        task = TaskFolder(path)
        rows = checked(task.records(), path)
        own = chosen or task.scorer(rows[0])
        scored_by = _as_in_the_paper(own or default_scorer(rows, judged, on_event, edition))
        suite = Suite(path.resolve().name, rows, scored_by, prompt=task.prompt(), task_folder=task, verifies=not own)
        task.check(rows)
    elif (benchmark_name := hub.benchmark_name(str(data))) and not path.is_file():
        name, benchmark = benchmark_name, hub.BENCHMARKS[benchmark_name]
        rows = checked(hub.hub_records(benchmark.dataset, name, benchmark.split), name)
        repeats = 1 if statistics.median(rows.clusters.values()) > 1 else benchmark.repeats
        scored_by = _as_in_the_paper(chosen or SCORERS[benchmark.scorer])
        suite = Suite(
            name, rows, scored_by, repeats, PAPERS_PROMPT, advice=hint_for(name, edition), distinct_first=True
        )
    elif path.is_dir():
        if not next(task_folders(path), None):
            raise UsageError(_why_not_tasks(path))
        tasks, refused = harbor_rows(path, reading.sandbox, on_event, runs_here=reading.runs_here)
        suite = replace(of(path.resolve().name, Rows(tasks)), prompt=MACHINE, refused=refused, is_harbor=True)
    elif not path.suffix and not path.exists():
        on_the_hub = f", and a data set on the Hub is named as hf:{data}" * (str(data).count("/") == 1)
        raise UsageError(f"there is no file or benchmark {str(data)!r}; the benchmarks are {hub.listed()}{on_the_hub}")
    else:
        label = f"{path.resolve().parent.name}/{path.name}" if path.name.partition(".")[0] in _SPLITS else path.name
        suite = of(label, checked(read_records(path, (*COLUMNS, *named_columns(reading.roles))), path))
    if judged and suite.scorer.score:
        on_event(Notice(f"The judge is not used, since the scorer is {suite.scorer.name}; --scorer judge would use it"))
    if suite.rows.verified and not suite.verifies:
        on_event(Notice(f"The rows' own verifiers are not used, since the scorer is {suite.scorer.name}", "warning"))
    suite.scorer.check_rows(row for row in suite.rows if not suite.is_graded_in_the_sandbox(row))
    return suite


def _why_not_tasks(path: Path) -> str:
    if (path / "task.yaml").is_file() or any(path.glob("*/task.yaml")):
        return f"{path} is in the format of Terminal-Bench 1; convert it with `harbor task migrate -i {path} -o NEW`"
    return f"{path} is a folder without a config.yaml or a {CONFIG}; name a task folder, or the data file itself"


def default_scorer(rows: Iterable[Task], judged: bool, on_event: Listener, edition: int = EDITION) -> Scorer:
    """For the rows that bring no verifier."""
    others = (row for row in rows if not row.has_verifier)
    if not (first := next(others, None)):
        return VERIFIER
    scorer, reason = (
        (SCORERS["judge"], "--judge names one")
        if judged
        else pick_scorer(chain([first], others), guess=edition == FIRST)
    )
    on_event(Notice(f"Scoring with {scorer.name}, since {reason}; --scorer picks another"))
    return scorer


def _as_in_the_paper(scorer: Scorer) -> Scorer:
    return replace(scorer, verdicts=hub.JUDGE_VERDICTS)
