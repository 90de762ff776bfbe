"""Brings a model, its tools and a run folder together for one conversation."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Self, Unpack

from sandloop.agent import prompts
from sandloop.agent.conversation import Conversation
from sandloop.agent.loop import Agent
from sandloop.agent.pruning import Pruner, Write, put_back
from sandloop.core.concurrency.blocking import await_in, lasting_loop, wait_in
from sandloop.core.concurrency.listening import Relay
from sandloop.core.editions import METHODICAL
from sandloop.core.errors import BlockedError, ProviderError, SandboxError, SandloopError, UsageError
from sandloop.core.events import AnyListener, Finished, Listener, Notice, Started, StopReason
from sandloop.core.faults import report_fault
from sandloop.core.messages import Reply, System, ToolResult, User
from sandloop.core.model import Model
from sandloop.core.toolbox import Toolbox
from sandloop.models import check_model, check_priced, open_model
from sandloop.models.names import secrets_of
from sandloop.runs import parts
from sandloop.runs.attachments import Attachments
from sandloop.runs.briefing.opening import Briefing
from sandloop.runs.earlier import Earlier
from sandloop.runs.folder import RunFolder
from sandloop.runs.governing import Governor, check_policy, open_judges
from sandloop.runs.options.keywords import OtherSchema, PathLike, RunOptions
from sandloop.runs.recorder import Recorder
from sandloop.runs.start import Start, checked_task
from sandloop.sandbox import check_settings, rebased
from sandloop.sandbox.workspace import Workspace
from sandloop.store.run import FORMAT, RESULT, SANDBOX, TRACEBACK, Result, Typed, default_folder, output_files
from sandloop.store.served import attachments_in

TITLE_LENGTH = 200
NAMED_GAPS = 5

History = tuple[User | Reply | ToolResult, ...]


class Session(Generic[Typed]):
    """A conversation in one sandbox, with one run folder. It takes the keywords of `run`.

    Open it with `with` or `async with`, and give it one turn after another. The files, the installed packages and the
    shell last from turn to turn. However a turn ends, the folder is brought up to date.
    """

    def __init__(
        self,
        *,
        out: PathLike | None = None,
        continue_: PathLike | None = None,
        on_event: AnyListener | None = None,
        schema: type[Typed] | OtherSchema = None,
        **options: Unpack[RunOptions],
    ) -> None:
        self._prepare(Start.of(None, out, continue_, {**options, "schema": schema}), on_event)

    @classmethod
    def _at(cls, start: Start, on_event: AnyListener | None = None) -> Self:
        session = cls.__new__(cls)
        session._prepare(start, on_event)
        return session

    def _prepare(self, start: Start, on_event: AnyListener | None) -> None:
        """Checks all that can be known before anything starts."""
        self._start, settings, earlier = start, start.settings, start.earlier
        self._folder = start.out or default_folder(start.task or "")
        self._relay = Relay.to(on_event)
        self._recorder: Recorder | None = None
        self._loop: asyncio.AbstractEventLoop | None = None  # While it is open.
        self._end: Finished | None = None  # So that an interruption while the files are saved keeps the answer.
        self._turning: asyncio.Task[Any] | None = None
        self._idle = asyncio.Event()
        self._note = ""  # For the model, before the next turn.

        self._policy = check_policy(settings)
        parts.check_given_sandbox(settings, self._policy)
        if start.model is None:
            check_model(settings.model)
        check_settings(settings.placed_sandbox)
        self._gaps, self._patch = earlier.gaps() if earlier else {}, b""
        if earlier:
            with earlier.naming_damage():
                self._patch = rebased(earlier.patch(), earlier.inputs, settings.sandbox.inputs)

    @property
    def folder(self) -> Path:
        """The run folder."""
        return self._folder

    @property
    def result(self) -> Result[Typed] | None:
        """That of the latest turn, even one that raised an error. None before and during a turn."""
        return self._recorder.result if self._recorder else None

    def run(self, task: str | None = None) -> Result[Typed]:
        """Take one turn. Without a task, go on with a turn that a limit or an error has stopped."""
        return wait_in(self._open_loop(), self._turn(task))

    async def arun(self, task: str | None = None) -> Result[Typed]:
        """As `run`, for callers that are async themselves."""
        return await await_in(self._open_loop(), self._turn(task))

    def __enter__(self) -> Self:
        wait_in(self._loop_of_the_sandbox() or lasting_loop(), self._open())
        return self

    def __exit__(self, *exception: object) -> None:
        wait_in(self._open_loop(), self._close(interrupted=bool(exception[0])))

    async def __aenter__(self) -> Self:
        await await_in(self._loop_of_the_sandbox() or asyncio.get_running_loop(), self._open())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await await_in(self._open_loop(), self._close(interrupted=bool(exception[0])))

    def _loop_of_the_sandbox(self) -> asyncio.AbstractEventLoop | None:
        box = self._start.settings.box
        return box.loop if isinstance(box, Workspace) else None

    def _open_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            raise UsageError("this session is not open; use it inside `with sandloop.Session(...) as chat:`")
        return self._loop

    async def _open(self) -> None:
        if self._recorder:
            raise UsageError(f"a session opens once; make another, with continue_={str(self._folder)!r} to go on")
        start, earlier = self._start, self._start.earlier
        self._settings = settings = await parts.with_its_folders(start.settings)
        system, history = self._brief()
        self._conversation = Conversation(system, history)

        passwords = (each for server in (settings.mcp or {}).values() for each in server.secrets())
        folder = RunFolder(self._folder, secrets_of(settings.model), passwords)
        if earlier:
            folder.start_from(dict(earlier.output_files()), self._patch, earlier.bundles(), shared=start.shares_files)
            earlier.clear_drafts()
        self._recorder = recorder = Recorder(folder, self._relay, settings.schema, one_of_many=bool(start.model))
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._relay.settle)
            stack.callback(folder.close)
            title = " ".join((start.title or start.task or "")[:TITLE_LENGTH].split())
            protected = parts.protected_inputs(settings, self._policy)
            started = Started(FORMAT, settings.recorded(), system.text, history, title, settings.edition, protected)
            recorder.emit(replace(started, set_aside=earlier.set_aside) if earlier else started)
            gaps = (f"{path} {problem}; going on with what is there" for path, problem in self._gaps.items())
            for warning in (*start.warnings, *list(gaps)[:NAMED_GAPS]):
                recorder.emit(Notice(warning, "warning"))
            try:
                async with self._ending(recorder):
                    self._mark_folder()
                    await self._keep_attachments(folder)
                    self._agent = await self._open_parts(stack, recorder)
            except UsageError:
                folder.discard()
                raise
            self._stack, self._loop = stack.pop_all(), asyncio.get_running_loop()

    def _mark_folder(self) -> None:
        """As soon as there is one."""

    async def _keep_attachments(self, folder: RunFolder) -> None:
        start = self._start
        had = attachments_in(start.earlier.folder) if start.earlier else {}
        if had or start.attachments is not None:
            folder.attachments = Attachments(self._folder)
            await folder.attachments.keep({**had, **(start.attachments or {})}, shared=start.shares_files)

    def _brief(self) -> tuple[System, History]:
        start, earlier = self._start, self._start.earlier
        self._briefing = Briefing(self._settings, start.files, self._policy.protect)
        system = self._briefing.system(start.task or "")
        return (replace(system, text=earlier.system), earlier.history) if earlier and earlier.history else (system, ())

    async def _open_parts(self, stack: AsyncExitStack, recorder: Recorder) -> Agent:
        settings, earlier = self._settings, self._start.earlier
        news = await self._open_sandbox(stack, recorder) if settings.mode == "sandbox" else []
        if earlier:
            self._note = self._briefing.going_on(earlier, news)
        box, outside = recorder.box, await parts.open_outside(settings, stack, recorder.emit)
        toolbox = parts.joined(settings, parts.sandbox_tools(settings, box) if box else None, outside)
        governor = await self._open_governor(stack, recorder.emit)
        return self._agent_with(governor.model, await governor.guard(toolbox, box, stack), box.write if box else None)

    async def _open_sandbox(self, stack: AsyncExitStack, recorder: Recorder) -> list[str]:
        """As the recorder's. Gives what the model must know of it."""
        box = await parts.open_workspace(self._settings, self._policy, stack, recorder.emit, self._start)
        news = await self._take_over(earlier, box, recorder) if (earlier := self._start.earlier) else []
        if attachments := recorder.folder.attachments:
            is_the_same = earlier and earlier.folder.resolve() in box.runs
            await attachments.give(box, self._start.attachments or () if is_the_same else None)
        box.runs.add(self._folder.resolve())
        recorder.box = box
        return news

    async def _open_governor(self, stack: AsyncExitStack, emit: Listener) -> Governor:
        settings, shared = self._settings, self._start.model
        model = shared or await stack.enter_async_context(open_model(settings.model, emit))
        check_priced(model, settings.model, settings.limits)
        judges = await open_judges(self._policy, settings, model, stack, emit, one_of_many=bool(shared))
        return Governor(self._policy, judges, model, settings.chosen_prompt.folders)

    def _agent_with(self, model: Model, toolbox: Toolbox, write: Write | None) -> Agent:
        """`write` is the sandbox's, and plain mode has none."""
        settings = self._settings
        pruner = Pruner(write, settings.prune_at) if write and settings.edition >= METHODICAL else None
        return Agent(model, toolbox, self._conversation, settings.limits, bool(write) or settings.is_compared, pruner)

    async def _take_over(self, earlier: Earlier, box: Workspace, recorder: Recorder) -> list[str]:
        """Put an earlier run's work in, unless it was done in this very sandbox. Gives what the model must know."""
        news = []
        if earlier.folder.resolve() not in box.runs:
            kept = self._settings.sandbox.kept
            news = [
                prompts.KEPT_SANDBOX if kept else prompts.NEW_SANDBOX,
                prompts.LOST * any(path.name != RESULT for path in self._gaps),
            ]
            if made := dict(output_files(self._folder)):
                await box.import_files(box.spec.folders.output_dir, made)
                await recorder.folder.take_as_collected(box)
            with earlier.naming_damage():
                await box.apply_input_patch(self._patch, earlier.folder)
            if kept:
                await box.put_back_ignored(kept)
            await put_back(box.write, earlier.set_aside)
            for name, bundle in earlier.bundles().items():
                recorder.emit(Notice(sentence := await box.commits.redo(name, bundle)))
                news.append(f"({sentence})")
        elif self._start.shares_files:
            box.move_mirrors(earlier.folder, self._folder)
        else:
            recorder.folder.forget_files()  # The sandbox may have lost some of them since.
        await recorder.folder.collect(box)  # So that it knows which files are the sandbox's.
        return news

    async def _close(self, *, interrupted: bool) -> None:
        assert self._recorder
        self._loop = None
        async with self._stack:
            if self._turning:
                self._turning.cancel()
                await self._idle.wait()
            if self.result is None:
                await self._recorder.finish(self._stopped("interrupted" if interrupted else "done"))
            if self._settings.keep and self._recorder.box:
                await self._keep(self._recorder.box)

    async def _keep(self, box: Workspace) -> None:
        """The run's own work is saved already, so a failure here costs only the sandbox."""
        try:
            await box.keep(self._folder / SANDBOX)
        except SandloopError as error:
            self._relay(Notice(f"The sandbox was not kept: {error}", "warning"))

    async def _turn(self, task: str | None) -> Result:
        recorder = self._recorder
        assert recorder
        if self._turning:
            raise UsageError("a session takes one turn at a time; wait for this one, or open another session")
        message, note = self._message(task), self._note
        self._turning, self._note = asyncio.current_task(), ""
        self._idle.clear()
        recorder.result = self._end = None
        try:
            async with (
                self._ending(recorder),
                self._timed(recorder) as clock,
                aclosing(self._agent.turn(message, note)) as events,
            ):
                async for event in events:
                    if isinstance(event, Finished):
                        clock.reschedule(None)
                        self._end = event
                        await recorder.finish(event)
                    elif isinstance(event, ToolResult):
                        await recorder.emit_saved(event)
                    else:
                        recorder.emit(event)
                    await self._relay.settle()
        finally:
            self._turning = None
            self._idle.set()
        await self._relay.settle()
        assert recorder.result is not None
        return recorder.result

    def _message(self, task: str | None) -> User | None:
        """What the model is sent for a turn. None goes on with the one before."""
        start, messages = self._start, self._conversation.messages
        has_begun = any(isinstance(message, User) for message in messages)
        if task is None and start.task is not None and self.result is None:
            task = start.task
        else:
            is_done = self.result.stop_reason == "done" if self.result else bool(start.earlier and start.earlier.done)
            task = checked_task(task, self._folder if has_begun else None, is_done=is_done)
        if has_begun or task is None:
            return None if task is None else User(task)
        remarks = self._recorder.box.remarks if self._recorder and self._recorder.box else []
        text = self._briefing.first_message(task, remarks, in_the_system_prompt=start.task is not None)
        return User(text, task="" if text == task else task)

    @asynccontextmanager
    async def _timed(self, recorder: Recorder) -> AsyncIterator[asyncio.Timeout]:
        try:
            async with asyncio.timeout(self._start.seconds) as clock:
                yield clock
        except TimeoutError:
            if not clock.expired():
                raise
            recorder.emit(Notice(f"The task's {self._start.seconds:g} seconds are up", "warning"))
            await recorder.finish(self._stopped("max_steps"))

    @asynccontextmanager
    async def _ending(self, recorder: Recorder) -> AsyncIterator[None]:
        try:
            yield
        except BlockedError as error:
            await recorder.finish(self._stopped("blocked", str(error)))
        except UsageError:
            raise
        except (asyncio.CancelledError, KeyboardInterrupt):
            await recorder.finish(self._end or self._stopped("interrupted"))
            raise
        except Exception as error:
            cause = str(error) or type(error).__name__
            if not isinstance(error, SandloopError | OSError) and error is not self._relay.failure:
                recorder.folder.write_traceback(error)
                cause = f"{report_fault(error)}; please report it, with {self._folder / TRACEBACK}"
            if recorder.result is None:
                await recorder.finish(self._stopped("error", cause))
            raise

    def _stopped(self, reason: StopReason, error: str | None = None) -> Finished:
        """If the sandbox fails after the model's last word, that is still the answer."""
        history, last = self._conversation, self._conversation.messages[-1]
        answered = history.steps and isinstance(last, Reply) and not (last.calls or last.garbled or last.cut_off)
        answer = last.text.strip() if answered and reason == "error" else ""
        return Finished(reason, answer, history.steps, history.usage, history.tokens, error)


def session_at(start: Start, on_event: AnyListener | None = None) -> Session:
    """For callers that have settings already. `arun()` then takes up the start's task."""
    return Session._at(start, on_event)


@asynccontextmanager
async def attempted(
    start: Start, on_event: AnyListener | None = None
) -> AsyncIterator[tuple[Result, Workspace | None]]:
    """One run among many, with its sandbox still open. A failure is its result, and not an exception."""
    async with attempting(session_at(start, on_event)) as outcome:
        yield outcome


@asynccontextmanager
async def attempting(session: Session) -> AsyncIterator[tuple[Result, Workspace | None]]:
    """As `attempted`, for a session that is made already."""
    stack = AsyncExitStack()
    try:
        try:
            await stack.enter_async_context(session)
            await session.arun()
        except Exception as error:
            if session.result is None or isinstance(error, UsageError) or error is session._relay.failure:
                raise
        assert session.result and session._recorder
        yield session.result, session._recorder.box
    finally:
        with suppress(ProviderError, SandboxError):
            await stack.aclose()
