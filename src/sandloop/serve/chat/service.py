"""Answers each request with a run of its own, which goes on from the conversation's last."""

import asyncio
import json
import posixpath
import re
import secrets
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.messages import Call
from sandloop.core.model import Model
from sandloop.governor.policy import Policy
from sandloop.runs.exchange import Exchange
from sandloop.runs.options.settings import RunSettings
from sandloop.runs.session import attempting
from sandloop.serve.chat import links
from sandloop.serve.chat.asking import Answer, Message, Question, RefusalError, Stored
from sandloop.serve.chat.conversations import frontends
from sandloop.serve.chat.conversations.planning import ANSWER_FILE, Place, Plan, place_of, plan
from sandloop.serve.chat.conversations.replies import Replies, digests, file_id
from sandloop.serve.chat.conversations.sandboxes import Lease, Sandboxes
from sandloop.serve.chat.progress import Progress
from sandloop.serve.chat.sampling import AsAsked, stopped
from sandloop.serve.chat.uploads import Uploads
from sandloop.store.run import Result
from sandloop.store.served import Served


@dataclass(frozen=True, slots=True)
class Keeping:
    """What the server keeps of a conversation, and how a person gets its files."""

    idle_time: float = 600  # Seconds.
    idle_sandboxes: int = 32
    runs: int | None = None
    links: str | None = None


class Service:
    def __init__(self, settings: RunSettings, model: Model, out: Path, keeping: Keeping, on_event: Listener) -> None:
        self.name = settings.model.model
        self.uploads = Uploads()
        self._settings, self._model, self._links, self._on_event = settings, model, keeping.links, on_event
        self._inputs = tuple(map(str, settings.sandbox.inputs))
        self._replies = Replies(out, keeping.runs)
        self._sandboxes = Sandboxes(keeping.idle_time, keeping.idle_sandboxes)

    async def aclose(self) -> None:
        await self._sandboxes.aclose()
        await self.uploads.aclose()

    def file(self, file_id: str) -> Stored:
        file = self.uploads.get(file_id) or self._replies.file(file_id)
        if not (file and file.path.is_file()):
            cause = "its run folder has been removed, or it was uploaded before the server last started"
            raise RefusalError(404, f"there is no such file; perhaps {cause}", param="file_id")
        return file

    def linked(self, file_id: str) -> Stored:
        """Only what a run has made, and only where the operator has asked for links."""
        if not (file := self._links and self._replies.file(file_id)):
            raise RefusalError(404, "there is no such file, or the server no longer keeps it; ask for it again")
        return file

    async def answer(self, reply_id: str, question: Question, progress: Progress) -> Answer:
        place, folder = place_of(question, self._inputs, self._replies), self._replies.new_folder()
        after = place.after.folder.name if place.after else ""
        begun = Served(reply_id, folder.name, self._inputs, frontends.is_errand(question), after)
        with ExitStack() as using:
            for needed in (folder, *([place.after.folder] if place.after else ())):
                using.enter_context(self._replies.using(needed))
            planned = await asyncio.to_thread(
                plan, question, place, self._settings, self.file, has_links=bool(self._links)
            )
            earlier = planned.start.earlier
            lease, is_kept = self._sandboxes.take(earlier.folder if earlier else None), False
            try:
                exchange = self._exchange(question, planned, folder, lease, progress, begun)
                async with attempting(exchange) as (result, _):
                    pass
                self._on_event(
                    Notice(f"{folder}: {result.error or result.stop_reason}", "warning" if result.error else "info")
                )
                if result.stop_reason == "error":
                    raise RefusalError(502, result.error or "the run failed")
                answer = await self._record(begun, question, place, planned, result, exchange.calls)
                is_kept = _may_idle(exchange.policy)
                return answer
            except (UsageError, OSError) as error:  # The server's own inputs, policy or folder have changed under it.
                self._on_event(Notice(str(error), "warning"))
                raise RefusalError(500, str(error)) from error
            finally:
                self._sandboxes.keep(folder, lease) if is_kept else self._sandboxes.close(lease)
                using.close()
                with nullcontext() if begun.is_errand else self._replies.using(folder):  # Its links must work.
                    await finish(self._trim())

    def _exchange(
        self, question: Question, planned: Plan, folder: Path, lease: Lease, progress: Progress, begun: Served
    ) -> Exchange:
        model = AsAsked(self._model, question.sampling, self._settings.model.max_reply_tokens)
        start = replace(planned.start, out=folder, model=model, opening=lease.open)
        brought = replace(planned.brought, has_sandbox=bool(lease.box))
        exchange = Exchange(start, brought, progress, lambda: self._replies.save(folder, begun))
        progress.begin(is_governed=bool(exchange.policy.ban or exchange.policy.judges))
        return exchange

    async def _record(
        self, begun: Served, question: Question, place: Place, planned: Plan, result: Result, waiting: list[Call]
    ) -> Answer:
        """Word the reply, and store it under the history that the client will send back."""
        calls = tuple(
            replace(call, id=f"call_{secrets.token_hex(16)}") for call in waiting if result.stop_reason == "done"
        )
        told = place.after.served.told if place.after and planned.start.earlier else {}
        now = await asyncio.to_thread(digests, result.folder, result.files) if result.files else {}
        is_structured = bool(planned.start.settings.schema)
        text = _bare(result) if question.schema and not calls else stopped(result.answer, question.sampling.stop)
        listed = (name for name in now if now[name] != told.get(name) or (not calls and _names(text, name)))
        ids = {name: file_id(begun.id) for name in listed}
        files = [{"id": each, "name": name} for name, each in ids.items()]
        if self._links and not (calls or is_structured):
            ids |= {links.ARCHIVE: file_id(begun.id)} if len(ids) > links.MOST_LINKS else {}
            linked = {name: each for name, each in ids.items() if name != ANSWER_FILE or ANSWER_FILE in text}
            text = links.with_links(text, linked, self._links, planned.start.settings.chosen_prompt.folders.output_dir)
        place.identity.add(Message("assistant", (text,), calls))
        served = replace(
            begun,
            key=place.identity.keys.exact,
            loose_key=place.identity.keys.loose,
            instructions=planned.instructions,
            calls=tuple(call.id for call in calls),
            files={each: name for name, each in ids.items()},
            told=told if calls else now,
        )
        self._replies.save(result.folder, served)
        return Answer(text, calls, result.stop_reason, result.usage, files)

    async def _trim(self) -> None:
        for folder in self._replies.surplus():
            self._sandboxes.end(folder)
            await self._replies.remove(folder)


def _names(text: str, file: str) -> bool:
    """As when the person has asked for an earlier file again. A name without a suffix may be any word."""
    name = posixpath.basename(file)
    return "." in name and name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?!\w)", text, re.ASCII))


def _bare(result: Result) -> str:
    """A client parses the whole text, so a code fence must go."""
    if result.output is None and result.stop_reason != "done":
        return result.answer
    return json.dumps(result.output, ensure_ascii=False) if "`" in result.answer else result.answer


def _may_idle(policy: Policy) -> bool:
    """Between requests no judge would see what a background job changes."""
    return not any("changes" in judge.watch for judge in policy.judges)
