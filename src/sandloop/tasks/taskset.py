"""A data set with the settings that it is run under, checked. Evaluation and training share it."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from sandloop.agent.prompts import Prompt
from sandloop.core.editions import EDITION, FIRST, METHODICAL
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.options import options_of
from sandloop.core.settings import (
    CHECKS,
    EMBEDDED_MODEL,
    FORMER_EMBEDDED_MODEL,
    EvalMode,
    Mode,
    ModelSettings,
    SandboxSettings,
    Terms,
)
from sandloop.core.text.digests import digest
from sandloop.governor.policy import read_policy
from sandloop.models import check_model
from sandloop.runs.briefing.inputs import whole_text
from sandloop.runs.governing import check_policy
from sandloop.runs.options.settings import RunSettings, settings_from
from sandloop.sandbox import check_settings, input_files
from sandloop.sandbox.spec import variables_of
from sandloop.tasks.checking import NO_MODEL
from sandloop.tasks.harbor.folder import SOLUTION, TESTS
from sandloop.tasks.job import Job
from sandloop.tasks.layout import as_bytes
from sandloop.tasks.scorers.grading import check_judge, judge_settings
from sandloop.tasks.scorers.registry import truths
from sandloop.tasks.scorers.scorer import scoring_record
from sandloop.tasks.settings import DataSettings, Scoring
from sandloop.tasks.sources.hub import dataset_of, is_on_the_hub
from sandloop.tasks.suite import Data, Reading, Suite, load_suite
from sandloop.tasks.task import Task
from sandloop.tasks.verifying import Verifier

_SPEAKS_OF_THE_SANDBOX = re.compile(r"\{\w+_dir\}|/testbed|answer\.txt|execute_bash|str_replace_editor")
_SEEDS_APART = 10_007  # Between rows that repeat one another, so that their own repeats do not meet.

Runs = Mapping[EvalMode, RunSettings]


@dataclass(frozen=True, slots=True)
class TaskSet:
    suite: Suite
    given: RunSettings
    modes: tuple[EvalMode, ...]
    chosen: Sequence[int]  # The places of the rows to run.
    judge: ModelSettings | None
    budget: float | None = None

    @property
    def has_a_model(self) -> bool:
        return not set(self.modes) <= set(CHECKS)

    @property
    def runs(self) -> Runs:
        return {mode: self.settings(mode) for mode in self.modes}

    def rows(self) -> Iterator[Task]:
        return (self.suite.rows[place] for place in self.chosen)

    def job(self, row: Task, mode: EvalMode, repeat: int) -> Job:
        seed, suite = self.given.model.seed, self.suite
        posed: Mode = "plain" if mode == "plain" else "sandbox"
        # The sentence on the answer's form goes to both modes or to neither.
        instruct = not self._own_prompt("plain" if self.given.is_compared else posed)
        text, files = suite.pose(row, posed, seed=seed or 0, instruct=instruct, advise=not self.given.prompt)
        seed = None if seed is None else seed + repeat + _SEEDS_APART * row.copy
        graded_by = (suite.scorer.of_episode, row) if suite.scorer.of_episode else None
        verifier = Verifier(row.verify_command, as_bytes(row.verify_files)) if row.verify_command else None
        solution = _solution(row, suite) if mode == "solution" else ""
        return Job(
            mode,
            text,
            files,
            seed,
            graded_by,
            row.setup_command,
            verifier if suite.verifies else None,
            row.harbor,
            solution,
        )

    def record(self) -> dict[str, Any]:
        """The settings as a folder of many runs keeps them, without secrets."""
        suite, run = self.suite, self.given.recorded()
        prompts = [self.settings(mode).chosen_prompt for mode in get_args(Mode)]
        inputs = [(name, _file_digest(path)) for name, path in sorted(input_files(self.given.sandbox))]
        return {
            "data": suite.name,
            **{name: value for name, value in run.items() if name not in ("mode", "prompt")},
            **({} if self.has_a_model else {"model": NO_MODEL}),
            **scoring_record(suite.scorer, self.judge),
            "edition": self.given.edition,
            "data_digest": suite.rows.digest,
            "prompt_digest": digest([prompts, suite.advice, suite.task_folder and suite.task_folder.version]),
            "inputs_digest": digest(inputs) if inputs else None,
            "policy_digest": self.given.policy and _policy_digest(self.given.policy),
        }

    def _own_prompt(self, mode: Mode) -> Prompt | None:
        """The user's prompt, unless it would tell a model in plain mode of things that it does not have."""
        prompt = self.given.prompt
        if prompt and mode == "plain" and _SPEAKS_OF_THE_SANDBOX.search(prompt.system_prompt + prompt.instance_prompt):
            return None
        return prompt

    def settings(self, mode: EvalMode) -> RunSettings:
        if mode == "plain":
            return replace(self.given, mode=mode, prompt=self._own_prompt(mode), check=None)
        sandbox = replace(self.given.sandbox, terms=Terms()) if self.suite.is_harbor else self.given.sandbox
        return replace(self.given, sandbox=sandbox, prompt=self.given.prompt or self.suite.prompt)


def _solution(row: Task, suite: Suite) -> str:
    """A row's ground truth, as the answer of one who knows it."""
    if row.ground_truth is None:
        return ""
    with suppress(ValueError):
        if row.options and not suite.is_graded_in_the_sandbox(row):
            return ", ".join(sorted(row.options.meant(row.ground_truth)))
    return truths(row)[0]


def load_tasks(
    data: Data,
    modes: tuple[EvalMode, ...] | None,
    edition: int,
    options: Mapping[str, Any],
    *,
    reading: Reading = Reading(),  # noqa: B008
    on_event: Listener,
) -> TaskSet:
    """`options` are those of a run, `Scoring` and `DataSettings`. Raises `UsageError` for whatever would fail later."""
    scoring, of_data, own = (
        Scoring.from_options(options),
        DataSettings.from_options(options),
        options_of(Scoring, DataSettings),
    )
    given = settings_from(**{name: value for name, value in options.items() if name not in own})
    if edition < METHODICAL and not options.get("model") and given.model.model == EMBEDDED_MODEL:
        given = replace(given, model=replace(given.model, model=FORMER_EMBEDDED_MODEL))
    given, judged_by = (
        replace(given, is_row=True, edition=edition),
        judge_settings(scoring.judge, scoring.judge_base_url),
    )
    if given.box is not None:
        raise UsageError("each episode needs a sandbox of its own; give sandbox= the name of a kind, not an open one")
    if edition > EDITION:
        raise UsageError("that folder was begun by a later sandloop; upgrade sandloop to go on with it")
    if edition == FIRST:
        earlier = "This goes on with the earlier prompts that it began with, which can show a row's answer"
        on_event(Notice(f"{earlier}; for figures to publish, start again with a new -o", "warning"))
    variables_of(given.sandbox)  # A wrong --env is refused now, and not as the fault of each task.
    reading = replace(reading, roles=of_data.column, sandbox=given.sandbox)
    suite = load_suite(
        data, scoring.scorer, judged=bool(scoring.judge), on_event=on_event, edition=edition, reading=reading
    )
    modes = modes or (("sandbox",) if suite.is_harbor else get_args(Mode))
    if suite.is_harbor:
        _check_fit_for_harbor(given, modes)
    judged_by = check_judge(suite.scorer, judged_by)
    places: Sequence[int] = range(len(suite.rows))
    if suite.distinct_first:
        places = sorted(places, key=lambda place: suite.rows[place].copy)
    tasks = TaskSet(suite, given, modes, places[: reading.limit], judged_by, of_data.budget)
    if tasks.has_a_model:
        check_model(given.model)
    for settings in tasks.runs.values():
        check_settings(settings.placed_sandbox)
        check_policy(settings)
    if given.sandbox.inputs and isinstance(data, str | PathLike):
        _check_kept_apart(_secret_files(suite, os.fspath(data)), given.sandbox)
    if "plain" in modes:
        _check_fit_for_a_prompt(tasks)
        if given.prompt and not tasks.runs["plain"].prompt:
            on_event(Notice("The prompt file speaks of the sandbox, so plain mode keeps its built-in prompt"))
    return tasks


def _check_fit_for_harbor(given: RunSettings, modes: Sequence[EvalMode]) -> None:
    if "plain" in modes:
        raise UsageError(
            "a Harbor task is graded by the state of its sandbox, which plain mode has not; leave that out"
        )
    if given.sandbox.image is not None:
        raise UsageError("each Harbor task has an image of its own; to replace what it stands on, use --base-image")


def _secret_files(suite: Suite, data: str) -> Iterable[Path]:
    if suite.is_harbor:
        files = (file for row in suite.rows if row.harbor for file in row.harbor.files())
        return (path for name, path in files if name.partition("/")[0] in (TESTS, SOLUTION))
    if is_on_the_hub(data):
        return Path(dataset_of(data)).rglob("*")  # A local copy.
    return suite.task_folder.data_files() if suite.task_folder else [Path(data).expanduser()]


def _check_kept_apart(data: Iterable[Path], sandbox: SandboxSettings) -> None:
    secret = {file.resolve() for file in data}
    for name, path in input_files(sandbox):
        if path.resolve() in secret:
            raise UsageError(f"the input {name} would show the ground truths to the model; leave it out with --exclude")


def _check_fit_for_a_prompt(tasks: TaskSet) -> None:
    whole_text(tasks.given.sandbox, {})
    for row in tasks.rows():
        try:
            if row.input_files or row.context:
                whole_text(SandboxSettings(), tasks.job(row, "plain", 0).files)
        except UsageError as error:
            cause = str(error).partition(";")[0]
            raise UsageError(f"{row.where}: {cause}; mend that row, or use --modes sandbox") from None


def _policy_digest(path: Path) -> str:
    return "".join(map(_file_digest, [path, *(function.file for function in read_policy(path).functions)]))


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
