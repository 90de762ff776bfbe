"""Brings a model, a sandbox and a run folder together for one conversation."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from sandloop.agent import prompts
from sandloop.agent.conversation import Conversation
from sandloop.agent.loop import Agent
from sandloop.agent.tools import NoTools, SandboxTools
from sandloop.core.errors import BlockedError, ProviderError, SandboxError, SandloopError, UsageError
from sandloop.core.events import Event, Finished, Intervention, Listener, Notice, Started, StopReason, ignore
from sandloop.core.messages import Reply, User
from sandloop.core.model import Model
from sandloop.core.sandbox import Workspace
from sandloop.core.toolbox import Toolbox
from sandloop.models import check_model, open_model
from sandloop.runs import inputs
from sandloop.runs.folder import FILES, FORMAT, PATCH, Result, RunFolder, default_folder, write_atomically
from sandloop.runs.governing import check_policy, governed, protected
from sandloop.runs.reading import Earlier
from sandloop.runs.settings import RunSettings
from sandloop.sandbox import check_settings, open_sandbox

TITLE_LENGTH = 200


class Session:
    """A conversation and its run folder. However a turn ends, the folder is brought up to date and `result` set.

    Making one checks the settings. Entering it starts the sandbox, and the model unless a shared one is given.
    `task` is the first turn's text, where that is known already. `files` are added to the input folder.
    It goes on from an `earlier` run, or from a `history` that a client has kept.
    """

    def __init__(
        self,
        settings: RunSettings,
        out: Path | None = None,
        *,
        task: str | None = None,
        model: Model | None = None,
        files: Mapping[str, bytes] | None = None,
        earlier: Earlier | None = None,
        history: Sequence[User | Reply] = (),
        on_event: Listener = ignore,
    ) -> None:
        self.result: Result | None = None
        self.box: Workspace | None = None
        self._settings = replace(settings, sandbox=replace(settings.sandbox, folders=settings.chosen_prompt.folders))
        self.folder = out or default_folder(task or "")
        self._model, self._files, self._earlier, self._on_event = model, files or {}, earlier, on_event
        self._interventions = 0
        self._end: Finished | None = None  # So that an interruption while the files are saved keeps the answer.
        self._stack = AsyncExitStack()

        self._policy = check_policy(settings)
        if model is None:
            check_model(settings.model)
        check_settings(self._settings.sandbox)
        describe = inputs.glimpse if settings.mode == "sandbox" else inputs.whole_text
        self._inputs = describe(self._settings.sandbox, self._files)
        self._note = self._news(earlier) if earlier else self._inputs if history else ""
        self._history = earlier.history if earlier else tuple(history)
        self._title = " ".join((task or "")[:TITLE_LENGTH].split())
        system = settings.chosen_prompt.system(task or "", self._inputs)
        self._system = replace(system, text=earlier.system) if earlier and self._history else system
        self._conversation = Conversation(self._system, self._history)

    async def __aenter__(self) -> Self:
        self._writer = RunFolder(self.folder)
        self._emit(Started(FORMAT, self._settings.recorded(), self._system.text, self._history, self._title))
        async with AsyncExitStack() as stack:
            stack.callback(self._writer.close)
            try:
                async with self._ending():
                    self._agent = await self._start(stack)
            except UsageError:
                self._writer.discard()
                raise
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._stack:
            if self.result is None:
                await self._finish(self._stopped("interrupted" if exception[0] else "done"))

    async def turn(self, text: str | None) -> Result:
        """Work on `text` or, given None, go on from where the conversation stopped."""
        note, self._note = self._note, ""
        self.result = self._end = None
        async with self._ending(), aclosing(self._agent.turn(self._worded(text), note)) as events:
            async for event in events:
                if isinstance(event, Finished):
                    self._end = event
                    await self._finish(event)
                else:
                    self._emit(event)
        assert self.result is not None
        return self.result

    async def _start(self, stack: AsyncExitStack) -> Agent:
        settings = self._settings
        toolbox: Toolbox = NoTools()
        if settings.mode == "sandbox":
            box = await stack.enter_async_context(open_sandbox(protected(self._policy, settings.sandbox), self._emit))
            await self._furnish(box)
            self.box, toolbox = box, SandboxTools(box, settings.sandbox, settings.check)
        model = self._model or await stack.enter_async_context(open_model(settings.model, self._emit))
        if settings.limits.max_cost is not None and not model.abilities.priced:
            raise UsageError(f"no price is known for {settings.model.model}; use --max-tokens instead of --max-cost")
        model, toolbox = await stack.enter_async_context(
            governed(self._policy, settings, model, toolbox, self.box, self._emit, one_of_many=bool(self._model))
        )
        return Agent(model, toolbox, self._conversation, settings.limits, settings.mode == "sandbox")

    async def _furnish(self, box: Workspace) -> None:
        folders = self._settings.sandbox.folders
        try:
            for name, data in self._files.items():
                await box.write(f"{folders.input_dir}/{name}", data)
            for name, path in self._earlier.output_files() if self._earlier else ():
                await box.write(f"{folders.output_dir}/{name}", path.read_bytes())
        except OSError as error:
            raise SandboxError(f"cannot put {name} in the sandbox: {error.strerror}") from error
        if self._earlier and (patch := self._earlier.patch()):
            await box.apply_input_patch(patch, len(self._earlier.settings["inputs"]))

    def _worded(self, text: str | None) -> str | None:
        """The first turn goes into the prompt's template. Later ones go as they are."""
        if not any(isinstance(message, User) for message in self._conversation.messages):
            text = text or ""
            if self._settings.mode == "plain":
                return self._settings.chosen_prompt.task(f"{self._inputs}\n\n{text}".lstrip(), "")
            return self._settings.chosen_prompt.task(text, self._inputs)
        return text

    def _news(self, earlier: Earlier) -> str:
        """What the model must know on going on from an earlier run."""
        news = []
        if self._settings.mode == "sandbox" and any(isinstance(message, Reply) for message in earlier.history):
            news.append(prompts.NEW_SANDBOX)
        if earlier.history and earlier.settings["inputs"] != self._settings.recorded()["inputs"]:
            news.append(self._inputs)
        return "\n\n".join(news)

    @asynccontextmanager
    async def _ending(self) -> AsyncIterator[None]:
        try:
            yield
        except BlockedError as error:
            await self._finish(self._stopped("blocked", str(error)))
        except UsageError:
            raise
        except (asyncio.CancelledError, KeyboardInterrupt):
            await self._finish(self._end or self._stopped("interrupted"))
            raise
        except Exception as error:
            if self.result is None:
                await self._finish(self._stopped("error", str(error) or type(error).__name__))
            raise

    def _stopped(self, reason: StopReason, error: str | None = None) -> Finished:
        history = self._conversation
        return Finished(reason, "", history.steps, history.usage, history.tokens, error)

    async def _finish(self, end: Finished) -> None:
        files: list[str] = []
        failure = None
        try:
            files = await self._keep_files()
        except (SandloopError, OSError) as error:
            failure = SandboxError(f"the sandbox's files could not be saved: {error}")
            self._emit(Notice(str(failure), "warning"))
            if end.stop_reason not in ("error", "interrupted"):
                end = replace(end, stop_reason="error", error=str(failure))
        self.result = Result(
            end.answer,
            end.stop_reason,
            end.steps,
            end.usage,
            end.tokens,
            files,
            self._interventions,
            end.error,
            self.folder,
        )
        self._writer.write_result(self.result)
        self._emit(end)
        if failure and end.error == str(failure):
            raise failure

    async def _keep_files(self) -> list[str]:
        if self.box:
            return await self._writer.collect(self.box, self._settings.sandbox.folders.output_dir)
        if not self._earlier:
            return []
        # No sandbox came up, so hand the earlier run's work on: this folder can then be continued in its turn.
        if patch := self._earlier.patch():
            write_atomically(self.folder / PATCH, patch)
        kept = dict(self._earlier.output_files())
        for name, path in kept.items():
            os.makedirs((self.folder / FILES / name).parent, exist_ok=True)
            shutil.copy(path, self.folder / FILES / name)
        return list(kept)

    def _emit(self, event: Event) -> None:
        self._interventions += isinstance(event, Intervention)
        self._writer.append(event)
        self._on_event(event)


async def run_task(
    task: str,
    settings: RunSettings,
    out: Path | None,
    *,
    model: Model | None = None,
    files: Mapping[str, bytes] | None = None,
    history: Sequence[User | Reply] = (),
    on_event: Listener = ignore,
) -> Result:
    """One run among many: a failure of the provider or the sandbox is its result, not an exception."""
    session = Session(settings, out, task=task, model=model, files=files, history=history, on_event=on_event)
    with suppress(ProviderError, SandboxError):
        async with session:
            await session.turn(task)
    assert session.result is not None
    return session.result
