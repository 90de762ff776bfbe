"""One request of a conversation that a client keeps.

Each has a run folder of its own, which goes on from that of the reply before. So any reply can be gone on from, any
number of times.
"""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace

from sandloop.agent import prompts
from sandloop.agent.conversation import Conversation
from sandloop.agent.loop import Agent
from sandloop.agent.tools.arguments import tools_of
from sandloop.agent.tools.client import ClientTools, Offer
from sandloop.agent.tools.deferred import Deferred, Unstarted
from sandloop.core.concurrency.waiting import finish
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
from sandloop.store.run import Result
from sandloop.store.writing import share


@dataclass(frozen=True, slots=True)
class Brought:
    """What a request brings beside what its start has."""

    offer: Offer = Offer()
    is_resumed: bool = False  # It ends with the results of calls, so its task is in the history already.
    has_answer_file: bool = False  # One that was written before those calls, and so is this turn's.
    has_lost_work: bool = False  # Its history has replies whose work the earlier run may lack.
    has_sandbox: bool = False  # The start's opening gives the one that the earlier run has left running.


class Exchange(Session):
    """Open it with `async with`, and call `arun()` once. Its sandbox starts when the model first needs it."""

    def __init__(self, start: Start, brought: Brought, on_event: AnyListener, on_folder: Callable[[], None]) -> None:
        """`on_folder` is called as soon as there is a run folder."""
        self._prepare(start, on_event)
        self._brought, self._on_folder = brought, on_folder

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def calls(self) -> list[Call]:
        """Those that wait for the client."""
        return self._client_tools.calls

    async def arun(self, task: str | None = None) -> Result:
        result = await super().arun(task)
        if (earlier := self._start.earlier) and self._recorder and not self._recorder.box:
            source, target = earlier.folder / ORIGINALS, self._folder / ORIGINALS
            with suppress(OSError):  # A sandbox would have saved them. They only help with merging.
                await finish(asyncio.to_thread(lambda: shutil.copytree(source, target, copy_function=share)))
        return result

    def _mark_folder(self) -> None:
        self._on_folder()

    def _brief(self) -> tuple[System, History]:
        """The system prompt is made anew, since a client sends its own, and a schema, with every request."""
        settings, start, brought = self._settings, self._start, self._brought
        self._briefing = Briefing(settings, start.attachments or {}, self._policy.protect)
        system = self._briefing.system(start.task or "")
        so_far = Conversation(system, start.earlier.history if start.earlier else ())
        for message in start.history:
            for each in (*(() if isinstance(message, ToolResult) else so_far.interrupted()), message):
                so_far.record(each)
        history = tuple(message for message in so_far.messages if not isinstance(message, System))
        if not start.earlier:
            self._note = self._briefing.inputs * any(isinstance(message, User) for message in history)
        elif start.attachments and not brought.is_resumed:
            without_inputs = replace(settings, sandbox=replace(settings.sandbox, inputs=()))
            self._note = Briefing(without_inputs, start.attachments).inputs
        self._note = f"{prompts.FORGOTTEN * brought.has_lost_work}\n\n{self._note}".strip()
        return system, history

    def _message(self, task: str | None) -> User | None:
        return None if self._brought.is_resumed else super()._message(task)

    async def _open_parts(self, stack: AsyncExitStack, recorder: Recorder) -> Agent:
        settings, brought = self._settings, self._brought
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
        assert recorder.box
        replies = (each for each in (earlier.history if earlier else ()) if isinstance(each, Reply))
        has_worked = any(call.name in (BASH, EDITOR) for reply in replies for call in reply.calls)
        return news if has_worked else recorder.box.remarks
