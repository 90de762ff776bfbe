"""Everything about an evaluation that is settled before it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, ignore
from sandloop.core.options import options_of
from sandloop.evals.analysis.groups import values_by_id
from sandloop.evals.settings import EvalSettings
from sandloop.governor.policy import read_policy
from sandloop.store.evaluation import edition_of
from sandloop.tasks.commands import command_for
from sandloop.tasks.suite import Data, Reading
from sandloop.tasks.taskset import TaskSet, load_tasks


@dataclass(frozen=True, slots=True)
class EvaluationPlan:
    tasks: TaskSet
    settings: EvalSettings
    given: tuple[object, Mapping[str, Any]] = (None, {})  # The data and the options, as the user named them.

    @property
    def repeats(self) -> int:
        return self.settings.repeats or self.tasks.suite.repeats

    def record(self) -> dict[str, Any]:
        """The settings as an evaluation folder keeps them, without secrets."""
        shared = self.tasks.record()
        chosen = {"modes": list(self.tasks.modes), "repeats": self.repeats, "limit": self.settings.limit}
        others: dict[str, Any] = {
            "by": self.settings.by,
            "budget": self.tasks.budget,
            "refused": dict(self.tasks.suite.refused),
        }
        suite = self.tasks.suite
        is_mixed = suite.verifies and suite.rows.verified < len(suite.rows)
        others |= {"canary": suite.has_a_canary(), "verified": is_mixed and suite.rows.verified}
        others["command"] = command_for(*self.given, shared)
        return {
            "data": shared["data"],
            "scorer": shared["scorer"],
            **chosen,
            **shared,
            **{name: value for name, value in others.items() if value},
            "differences": self._differences() if {"sandbox", "plain"} <= set(self.tasks.modes) else [],
        }

    def _differences(self) -> list[str]:
        """How the two modes are not treated alike, apart from the sandbox itself."""
        tasks, given, suite = self.tasks, self.tasks.given, self.tasks.suite
        with_tools, without = (tasks.settings(mode).worded_prompt.system("…", "…") for mode in ("sandbox", "plain"))
        sandbox, plain = with_tools.text, without.text
        has_files = given.sandbox.inputs or any(row.input_files for row in tasks.rows())
        said = {
            f"The system prompt in the sandbox is: {sandbox}": sandbox != plain,
            f"The system prompt in plain mode is: {plain}": sandbox != plain,
            "A model that writes its calls as text is shown worked examples of them.": with_tools.examples,
            f"In the sandbox, each question is followed by: {suite.advice}": suite.advice and not given.prompt,
            "The task folder words the question for each mode in its own way.": suite.task_folder,
            "Input files lie on the sandbox's disk, and stand whole in the plain prompt.": has_files,
            "A context stands whole in the plain prompt. In the sandbox it is files: a long one in sections, "
            "a short one among those of other rows.": suite.rows.contexts,
            "What a row's setup_command makes is there for the model in the sandbox, and in plain mode only for "
            "grading.": any(row.setup_command for row in tasks.rows()),
            "--check runs in the sandbox alone.": given.check,
            "This evaluation began under an earlier wording. There the sandbox's prompt shows the first lines of a "
            "row's files, a cut-off reply is continued in the sandbox alone, each system prompt says how to answer in "
            "its own words, and no options are shown.": not given.is_compared,
        }
        return [sentence for sentence, holds in said.items() if holds]


def plan_from(data: Data, *, out: Path | None = None, on_event: Listener = ignore, **options: Any) -> EvaluationPlan:
    """A plan from keyword options. What has begun in `out` goes on under the wording that it began with."""
    if "mode" in options:
        raise TypeError("unexpected keyword argument 'mode'; an evaluation takes modes=")
    if name := next(filter(options.get, ("keep", "publish")), None):
        raise UsageError(f"{name}= is for a single run, and an evaluation makes many; leave it out")
    settings = EvalSettings.from_options(options)
    others = {name: value for name, value in options.items() if name not in options_of(EvalSettings)}
    reading = Reading(limit=settings.limit, runs_here=not settings.ray)
    tasks = load_tasks(data, settings.modes, edition_of(out), others, reading=reading, on_event=on_event)
    if settings.by:
        values_by_id(tasks.rows(), settings.by)
    local = {"--tools": tasks.given.tools, "--mcp": tasks.given.mcp, "a model object": tasks.given.model.given}
    local["a judge's function"] = tasks.given.policy and read_policy(tasks.given.policy).functions
    if settings.ray and (name := next(filter(local.get, local), None)):
        raise UsageError(f"{name} works on this machine alone, and cannot go to Ray's nodes; leave it or --ray out")
    return EvaluationPlan(tasks, settings, (data, options))
