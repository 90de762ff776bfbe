"""What the model knows before its first step."""

import json
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sandloop.agent import prompts
from sandloop.core.editions import BRIEFED, FAIR
from sandloop.core.messages import Reply, System
from sandloop.runs.briefing import inputs, repositories
from sandloop.runs.earlier import Earlier
from sandloop.runs.options.settings import RunSettings
from sandloop.sandbox import git_problems
from sandloop.sandbox.files.inputs import find_inputs


class Briefing:
    """Making one reads the inputs, and refuses those that plain mode cannot take."""

    def __init__(self, settings: RunSettings, files: inputs.Files, protected: Iterable[str] = ()) -> None:
        self._settings, sandbox = settings, settings.placed_sandbox
        projects = {}
        if settings.mode == "plain":
            self.inputs = inputs.whole_text(sandbox, files)
        else:
            found = find_inputs(sandbox.inputs, sandbox.exclude) if settings.edition >= BRIEFED else ()
            described = {given.name: repositories.describe(given, sandbox.folders.input_dir) for given in found}
            projects = {name: text for name, text in described.items() if text}
            glimpse = inputs.glimpse(sandbox, files, files_unseen=settings.is_compared, listed=projects)
            problems = git_problems(sandbox) if settings.edition >= FAIR else []
            self.inputs = _joined([glimpse, *projects.values(), *(f"({problem}.)" for problem in problems)])
        self._terms = self._stated_terms(list(protected), in_a_project=bool(projects))

    def _stated_terms(self, protected: Sequence[str], *, in_a_project: bool) -> list[str]:
        settings, working, terms = self._settings, self._settings.chosen_prompt.folders.working_dir, []
        if settings.mode == "sandbox" and settings.edition >= BRIEFED:
            if settings.check:
                folder = "the folder where commands start" if settings.sandbox.terms else working
                terms.append(prompts.CHECK.format(check=settings.check, folder=folder))
            if protected:
                paths = (posixpath.normpath(posixpath.join(working, path)) for path in protected)
                terms.append(prompts.PROTECTED.format(paths=", ".join(paths)))
            if terms or in_a_project:  # The tool's own description says it in any case.
                terms.append(prompts.TIME_LIMIT.format(seconds=settings.sandbox.timeout))
        if settings.schema:
            terms.append(prompts.SCHEMA.format(schema=json.dumps(settings.schema.json_schema, ensure_ascii=False)))
        return terms

    def system(self, task: str) -> System:
        system = self._settings.worded_prompt.system(task, self.inputs)
        return replace(system, text="\n".join([system.text, *self._terms]))

    def first_message(self, task: str, remarks: Sequence[str], *, in_the_system_prompt: bool) -> str:
        """The first turn goes into the prompt's template. Later ones go as they are."""
        prompt = self._settings.chosen_prompt
        if not in_the_system_prompt and "\0" not in prompt.task("\0", ""):  # The task was not known by then.
            prompt = replace(prompt, instance_prompt=f"{prompt.instance_prompt}\n\n{{problem_statement}}")
        if self._settings.mode == "plain":
            return prompt.task(f"{self.inputs}\n\n{task}".lstrip(), "")
        return prompt.task(task, _joined([self.inputs, *(remarks if self._settings.edition >= BRIEFED else ())]))

    def going_on(self, earlier: Earlier, of_the_sandbox: Sequence[str]) -> str:
        """What the model must know on going on from an earlier run."""
        settings, news = self._settings, list[str]()
        if any(isinstance(message, Reply) for message in earlier.history):
            news += of_the_sandbox
        if earlier.history:
            news += [self.inputs] * (earlier.inputs != list(settings.sandbox.inputs))
            news += (term for term in self._terms if term not in earlier.system)
            news += [prompts.NO_SCHEMA] * bool(earlier.settings.get("schema") and not settings.schema)
        return _joined(news)


def _joined(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
