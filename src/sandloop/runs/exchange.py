"""One request of a conversation that a client keeps.

Each has a run folder of its own, which goes on from that of the reply before. So any reply can be gone on from, any
number of times.
"""

import asyncio
import shutil
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sandloop.agent import prompts
from sandloop.agent.conversation import Conversation
from sandloop.agent.loop import Agent
from sandloop.agent.tools.arguments import tools_of
from sandloop.agent.tools.client import ClientTools, Offer
from sandloop.agent.tools.deferred import Deferred, Unstarted
from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import SaveError
from sandloop.core.events import AnyListener
from sandloop.core.messages import Call, Reply, System, ToolResult, User
from sandloop.core.toolbox import BASH, EDITOR, Toolbox
from sandloop.governor.policy import Policy
from sandloop.runs import parts
from sandloop.runs.briefing.opening import Briefing
from sandloop.runs.recorder import Recorder
from sandloop.runs.session import History, Session
from sandloop.runs.start import Start
from sandloop.sandbox.files.git.bases import ORIGINALS
from sandloop.sandbox.files.mirror import Mirror
from sandloop.store.run import Result
from sandloop.store.served import ATTACHMENTS, attachments_in
from sandloop.store.writing import draft_of, share


@dataclass(frozen=True, slots=True)
class Brought:
    """What a request brings beside its messages, which are the start's history and task."""

    attachments: Mapping[str, bytes | Path] = field(default_factory=dict)  # The new ones.
    offer: Offer = Offer()
    is_resumed: bool = False  # It ends with the results of calls, so its task is in the history already.
    has_answer_file: bool = False  # One that was written before those calls, and so is this turn's.
    has_lost_work: bool = False  # Its history has replies whose run folders are gone.
    has_sandbox: bool = False  # The start's opening gives the one that the earlier run has left running.


class Exchange(Session):
    """Open it with `async with`, and call `arun()` once. Its sandbox starts when the model first needs it."""

    def __init__(self, start: Start, brought: Brought, on_event: AnyListener, on_folder: Callable[[], None]) -> None:
        """`on_folder` is called as soon as there is a run folder."""
        self._prepare(start, on_event)
        self._brought, self._on_folder = brought, on_folder
        self._attached: Mirror | None = None

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def calls(self) -> list[Call]:
        """Those that wait for the client."""
        return self._client_tools.calls

    async def arun(self, task: str | None = None) -> Result:
        result = await super().arun(task)
        if self._attached:
            await finish(self._attached.update(verify=False))
        elif earlier := self._start.earlier:
            source, target = earlier.folder / ORIGINALS, self._folder / ORIGINALS
            with suppress(OSError):  # A sandbox would have saved them. They only help with merging.
                await finish(asyncio.to_thread(lambda: shutil.copytree(source, target, copy_function=share)))
        return result

    def _brief(self) -> tuple[System, History]:
        """The system prompt is made anew, since a client sends its own, and a schema, with every request."""
        settings, start, brought = self._settings, self._start, self._brought
        self._briefing = Briefing(settings, brought.attachments, self._policy.protect)
        system = self._briefing.system(start.task or "")
        so_far = Conversation(system, start.earlier.history if start.earlier else ())
        for message in start.history:
            for each in (*(() if isinstance(message, ToolResult) else so_far.interrupted()), message):
                so_far.record(each)
        history = tuple(message for message in so_far.messages if not isinstance(message, System))
        if not start.earlier:
            self._note = self._briefing.inputs * any(isinstance(message, User) for message in history)
        elif brought.attachments and not brought.is_resumed:
            without_inputs = replace(settings, sandbox=replace(settings.sandbox, inputs=()))
            self._note = Briefing(without_inputs, brought.attachments).inputs
        self._note = f"{prompts.FORGOTTEN * brought.has_lost_work}\n\n{self._note}".strip()
        return system, history

    def _message(self, task: str | None) -> User | None:
        return None if self._brought.is_resumed else super()._message(task)

    async def _open_parts(self, stack: AsyncExitStack, recorder: Recorder) -> Agent:
        settings, brought = self._settings, self._brought
        self._on_folder()
        await self._keep_attachments()
        later = await stack.enter_async_context(AsyncExitStack())
        outside = await parts.open_outside(settings, stack, recorder.emit)
        governor = await self._open_governor(stack, recorder.emit)

        async def start_sandbox() -> tuple[Toolbox, str]:
            news = await self._open_sandbox(later, recorder)
            assert recorder.box
            toolbox = parts.joined(settings, parts.sandbox_tools(settings, recorder.box), outside)
            toolbox = await governor.guard(toolbox, recorder.box, later)
            if not brought.has_answer_file:
                await toolbox.begin()
            return toolbox, "\n\n".join(filter(None, news))

        async def write(path: str, data: bytes) -> None:
            await deferred.start()
            assert recorder.box
            await recorder.box.write(path, data)

        is_plain = settings.mode == "plain"
        unstarted = None if is_plain else Unstarted(tools_of(settings.edition, settings.sandbox.timeout))
        deferred = Deferred(parts.joined(settings, unstarted, outside), start_sandbox, is_governed=governor.has_rules)
        if brought.has_sandbox or brought.has_answer_file or settings.check:
            await deferred.start()
        self._client_tools = ClientTools(deferred, brought.offer)
        if brought.offer.required and not brought.is_resumed:
            self._note = f"{self._note}\n\n({self._client_tools.demand})".lstrip()
        return self._agent_with(governor.model, self._client_tools, None if is_plain else write)

    async def _open_sandbox(self, stack: AsyncExitStack, recorder: Recorder) -> list[str]:
        news, earlier = await super()._open_sandbox(stack, recorder), self._start.earlier
        box = recorder.box
        assert box
        folder, kept = box.spec.folders.input_dir, self._folder.absolute() / ATTACHMENTS
        self._attached = box.mirror_of(folder, kept, draft_of(kept), beside_inputs=True)
        if self._brought.has_sandbox and self._brought.attachments:
            await box.import_files(folder, {name: kept / name for name in self._brought.attachments})
        elif not self._brought.has_sandbox and (every := attachments_in(self._folder)):
            await box.import_files(folder, every)
            await self._attached.take_as_copied()
        replies = (each for each in (earlier.history if earlier else ()) if isinstance(each, Reply))
        has_worked = any(call.name in (BASH, EDITOR) for reply in replies for call in reply.calls)
        return news if has_worked else box.remarks

    async def _keep_attachments(self) -> None:
        """The run folder holds all that lies beside the inputs, as the model has left it, for a new sandbox."""
        earlier, folder = self._start.earlier, self._folder / ATTACHMENTS

        def keep(attachments: Mapping[str, bytes | Path]) -> None:
            for name, source in attachments.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                share(source, folder / name) if isinstance(source, Path) else (folder / name).write_bytes(source)

        try:
            if every := {**(attachments_in(earlier.folder) if earlier else {}), **self._brought.attachments}:
                await finish(asyncio.to_thread(keep, every))
        except OSError as error:
            raise SaveError(f"the attachments could not be saved in {folder}: {error.strerror}") from error
