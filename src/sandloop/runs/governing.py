"""Puts a run under its policy: checks the policy against the settings, opens the judges' models, and wraps."""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from functools import partial

from sandloop.core.concurrency.blocking import in_thread
from sandloop.core.editions import METHODICAL
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.core.model import Model, Request
from sandloop.core.settings import Folders, ModelSettings, SandboxSettings
from sandloop.core.toolbox import Toolbox
from sandloop.governor.judges.classifier import Classifier
from sandloop.governor.judges.functions import Function
from sandloop.governor.judges.judge import Checker, Judge
from sandloop.governor.model import GovernedModel
from sandloop.governor.policy import SELF, JudgeClassifier, JudgeFunction, JudgeModel, Policy, read_policy
from sandloop.governor.toolbox import GovernedTools
from sandloop.models import check_model, open_model
from sandloop.models.names import split_name
from sandloop.runs.options.settings import RunSettings, settings_from
from sandloop.sandbox import check_settings
from sandloop.sandbox.workspace import Workspace


def check_policy(settings: RunSettings) -> Policy:
    """The run's policy, or an empty one. Raises `UsageError`, with the line, for what cannot work in this run."""
    if settings.policy is None:
        return Policy()
    policy = read_policy(settings.policy)
    if settings.mode == "sandbox":
        protected(policy, settings.placed_sandbox)
    check_judges(policy)
    return policy


def check_judges(policy: Policy) -> None:
    for named in policy.judge_models:
        if named.model != SELF:
            with _at_line(policy, named.line):
                check_model(_model_settings(named))
    for judge in policy.judges:
        with _at_line(policy, judge.model.line):
            if isinstance(judge.model, JudgeFunction):
                Function.load(judge.model.file, judge.model.name, 0)
            elif isinstance(judge.model, JudgeClassifier):
                check_model(ModelSettings(f"local:{judge.model.model}"))


def protected(policy: Policy, sandbox: SandboxSettings) -> SandboxSettings:
    """The sandbox's settings with the policy's paths protected, all of which must exist."""
    if not policy.protect:
        return sandbox
    guarded = replace(sandbox, protect=(*sandbox.protect, *policy.protect))
    try:
        check_settings(guarded)
    except UsageError:
        check_settings(sandbox)
        for path, line in policy.protect.items():
            with _at_line(policy, line, ". Patterns are not expanded: name the folder" if "*" in path else ""):
                check_settings(replace(sandbox, protect=(path,)))
        raise
    return guarded


class Governor:
    """Wraps a run's model, and its toolbox once that has a sandbox. Without bans or judges it changes neither."""

    def __init__(self, policy: Policy, judges: Sequence[Judge], model: Model, folders: Folders) -> None:
        self.has_rules = bool(policy.ban or judges)
        self.model = GovernedModel(model, policy.bans, judges, self._note_request) if self.has_rules else model
        self._bans, self._judges, self._folders = policy.bans, judges, folders
        self._tools: GovernedTools | None = None
        self._request = Request(())

    async def guard(self, toolbox: Toolbox, box: Workspace | None, stack: AsyncExitStack) -> Toolbox:
        if not (box and self.has_rules):
            return toolbox
        folders = replace(self._folders, working_dir=box.spec.work_dir)
        self._tools = GovernedTools(toolbox, box, folders, self._bans, self._judges)
        self._tools.note_request(self._request)
        return await stack.enter_async_context(self._tools)

    def _note_request(self, request: Request) -> None:
        self._request = request
        if self._tools:
            self._tools.note_request(request)


async def open_judges(
    policy: Policy,
    settings: RunSettings,
    model: Model | None,
    stack: AsyncExitStack,
    on_event: Listener,
    *,
    one_of_many: bool = False,
) -> list[Judge]:
    """`model` is the run's own, which only a policy that names `self` needs.

    For one run of many, local judges stay loaded for the others.
    """
    own = JudgeModel(), JudgeModel(settings.model.model, settings.model.base_url)
    models = dict.fromkeys(own, model) if model else {}
    for named in policy.judge_models:
        if named not in models:
            models[named] = await _open_model(_model_settings(named), stack, on_event, kept=one_of_many)
            unpriced = not (models[named].abilities.priced or split_name(named.model)[0] == "local")
            if settings.limits.max_cost is not None and unpriced:
                text = f"no price is known for the judge {named.model}, so --max-cost leaves it out"
                on_event(Notice(text, "warning"))
    judges = []
    for judge in policy.judges:
        asked: Model | Checker
        match judge.model:
            case JudgeFunction(file, name):
                asked = Function.load(file, name, settings.sandbox.timeout)
            case JudgeClassifier(name, deeds, threshold, line):
                from sandloop.models.local.entailment import kept_entailment

                with _at_line(policy, line):
                    asked = Classifier((await in_thread(partial(kept_entailment, name))).log_odds, deeds, threshold)
            case _:
                asked = models[judge.model]
        reviewer = models[judge.reviewer] if judge.reviewer else None
        judges.append(Judge(judge.rule, asked, judge.watch, reviewer, judge.enforce, settings.edition >= METHODICAL))
    return judges


async def _open_model(settings: ModelSettings, stack: AsyncExitStack, on_event: Listener, *, kept: bool) -> Model:
    if split_name(settings.model)[0] != "local":
        return await stack.enter_async_context(open_model(settings, on_event))
    from sandloop.models.local.model import kept_local, open_local

    return await (kept_local(settings.model) if kept else stack.enter_async_context(open_local(settings, ignore)))


def _model_settings(named: JudgeModel) -> ModelSettings:
    return settings_from(model=named.model, base_url=named.base_url).model


@contextmanager
def _at_line(policy: Policy, line: int, advice: str = "") -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        problem = str(error).replace("--base-url", "base_url")
        raise UsageError(f"{policy.source}, line {line}: {problem}{advice}") from None
