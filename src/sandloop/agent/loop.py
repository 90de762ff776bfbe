"""The loop: ask the model, run its calls, and repeat until it has finished or a limit is reached."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from sandloop.agent import prompts
from sandloop.agent.conversation import Conversation
from sandloop.agent.pruning import Pruner
from sandloop.core.errors import ContextOverflowError
from sandloop.core.events import Event, Finished, Notice, StopReason
from sandloop.core.messages import Reply, ToolResult, User
from sandloop.core.model import Model, Request
from sandloop.core.settings import Limits
from sandloop.core.text.wording import counted
from sandloop.core.toolbox import SUBMIT, Handover, Toolbox

REMINDERS = 2  # For replies in a row that are empty, cut off or garbled.


@dataclass(frozen=True, slots=True)
class _Misfire:
    """A reply that is neither a call nor an answer."""

    reminder: str
    complaint: str
    stop_reason: StopReason


def _misfire(reply: Reply) -> _Misfire | None:
    if reply.calls:
        return None
    if reply.cut_off:
        return _Misfire(prompts.CUT_OFF, "the reply was cut off", "max_tokens")
    if reply.garbled:
        complaint = "the model's calls cannot be read; give its server a parser for them, or use --tool-calls text"
        return _Misfire(prompts.NOT_A_CALL, complaint, "max_steps")
    return None if reply.text.strip() else _Misfire(prompts.EMPTY, "the replies are empty", "max_steps")


@dataclass(frozen=True, slots=True)
class Agent:
    """A model with its tools, in one conversation."""

    model: Model
    toolbox: Toolbox
    conversation: Conversation
    limits: Limits
    goes_on_when_cut_off: bool = True
    pruner: Pruner | None = None

    async def turn(self, message: User | None, note: str = "") -> AsyncGenerator[Event, None]:
        """Work on what the user said or, given None, go on with a turn that was stopped. Ends with `Finished`."""
        async with aclosing(self._turn(message, note)) as events:
            async for event in events:
                self.conversation.record(event)
                yield event

    async def _turn(self, message: User | None, note: str) -> AsyncGenerator[Event, None]:
        history = self.conversation
        for result in history.interrupted():
            yield result
        if note:
            yield User(note, automatic=True)
        if message:
            yield message
            await self.toolbox.begin()
        first_step, said, misfires, asked_for_answer = history.steps, "", 0, False

        while True:
            reply, stop = None, history.limit_reached(self.limits, first_step)
            if not stop:
                async with aclosing(self._step()) as events:
                    async for event in events:
                        reply = event if isinstance(event, Reply) else reply
                        yield event
            if reply is None:
                stop = stop or "max_tokens"
            else:
                said = said if reply.garbled else reply.text.strip() or said
                misfire = _misfire(reply)
                misfires = misfires + 1 if misfire else 0
                if misfire and (misfires > REMINDERS or (reply.cut_off and not self.goes_on_when_cut_off)):
                    yield Notice(misfire.complaint, "warning")
                    stop = misfire.stop_reason
                elif misfire:
                    yield User(misfire.reminder, automatic=True)
                    continue
                elif history.unanswered():
                    yield self._finished("done", reply.text.strip())
                    return
                elif reply.calls and not _submits(reply):
                    continue

            async with aclosing(self.toolbox.finish(said, final=stop is not None)) as findings:
                async for finding in findings:
                    if isinstance(finding, Handover):
                        handover = finding
                    else:
                        yield finding
            answer = handover.answer or said
            if not stop and handover.objection:
                yield User(handover.objection, automatic=True)
            elif not (stop or answer or handover.has_files or asked_for_answer):
                asked_for_answer = True
                yield User(prompts.NO_ANSWER, automatic=True)
            else:
                yield self._finished(stop or "done", answer)
                return

    async def _step(self) -> AsyncGenerator[Event, None]:
        """One reply and the results of its calls. No reply comes if the history has outgrown the context for good."""
        history = self.conversation
        if self.pruner and (pruned := await self.pruner.prune(history.messages)):
            yield pruned
            yield Notice(f"{counted(len(pruned.cut), 'old result')} moved into files (--prune-at)", "shortened")
        while True:
            try:
                request = Request(tuple(history.messages), self.toolbox.tools, memo=history.memo)
                async with aclosing(self.model.stream(request)) as events:
                    async for event in events:
                        yield event
                break
            except ContextOverflowError as error:
                shortened, dropped = history.shortening()
                if not dropped:
                    yield Notice(f"{error}, and nothing more can be dropped; put long text in --input files", "warning")
                    return
                yield (
                    await self.pruner.with_paths(shortened, history.results(shortened.cut))
                    if self.pruner
                    else shortened
                )
                yield Notice(f"the context is full: dropped {dropped:,} characters, oldest output first", "shortened")
        calls = history.unanswered()
        for call in calls:
            yield call
            if isinstance(event, Reply) and event.cut_off and call is calls[-1]:
                yield ToolResult(call.id, call.name, prompts.CALL_CUT_OFF, failed=True)
                continue
            async with aclosing(self.toolbox.use(call)) as results:
                async for result in results:
                    yield result

    def _finished(self, stop: StopReason, answer: str) -> Finished:
        return Finished(stop, answer, self.conversation.steps, self.conversation.usage, self.conversation.tokens)


def _submits(reply: Reply) -> bool:
    return any(call.name == SUBMIT for call in reply.calls[: -1 if reply.cut_off else None])
