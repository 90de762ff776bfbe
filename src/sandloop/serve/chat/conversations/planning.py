"""Works out from a request which reply it goes on from, and what its run starts with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sandloop.agent.conversation import Conversation
from sandloop.agent.prompts import Prompt
from sandloop.core.errors import UsageError
from sandloop.core.messages import System, User, task_in
from sandloop.core.settings import SandboxSettings
from sandloop.runs.earlier import Earlier
from sandloop.runs.exchange import Brought
from sandloop.runs.options.settings import RunSettings
from sandloop.runs.start import Start
from sandloop.serve.chat import links
from sandloop.serve.chat.asking import Message, Question, RefusalError, Stored
from sandloop.serve.chat.conversations import frontends
from sandloop.serve.chat.conversations.identity import Identity, is_ours
from sandloop.serve.chat.conversations.replies import Found, Replies
from sandloop.serve.chat.conversations.unpacking import Unpacked
from sandloop.store.served import attachments_in

ANSWER_FILE = "answer.txt"
_ERRAND = Prompt("Reply with just what is asked for, in the form that is asked for.")


@dataclass(frozen=True, slots=True)
class Place:
    """Where a request stands in its conversation."""

    identity: Identity  # Up to its last message.
    after: Found | None  # The latest of our replies in it.
    new: Sequence[Message]  # What follows that.


@dataclass(frozen=True, slots=True)
class Plan:
    start: Start
    brought: Brought
    instructions: tuple[str, ...]  # Those that hold for the rest of the conversation.


def place_of(question: Question, inputs: tuple[str, ...], replies: Replies) -> Place:
    """`inputs` are the server's."""
    if question.previous is not None:
        if not (found := replies.with_id(question.previous)) or found.served.inputs != inputs:
            raise _lost()
        identity = Identity(question.previous)
    else:
        found, identity = None, Identity([question.user, inputs], question.instructions)
    replied = []
    for end, message in enumerate(question.messages, 1):
        identity.add(message)
        replied += [(end, identity.keys)] if message.role == "assistant" else []
    for end, keys in reversed(replied):
        if latest := replies.with_keys(keys):
            return Place(identity, latest, question.messages[end:])
    return Place(identity, found, question.messages)


def plan(
    question: Question, place: Place, settings: RunSettings, stored: Callable[[str], Stored], *, has_links: bool
) -> Plan:
    """Reads the earlier run, so it blocks."""
    after, new, earlier = place.after, place.new, None
    if after:
        try:
            earlier = Earlier.read(after.folder)
        except UsageError:  # The client's own history will have to do.
            if question.previous is not None:
                raise _lost() from None
            after, new = None, question.messages
    systems = (message.text for message in question.messages if message.role == "system")
    standing = after.served.instructions if after and question.previous is not None else ()
    instructions = tuple(filter(None, dict.fromkeys([*standing, *systems])))
    settings = _settings_for(question, settings, (question.instructions, *instructions), has_links=has_links)

    taken, waiting = [path.name for path in settings.sandbox.inputs], {}
    if after and earlier:
        settings = replace(settings, edition=earlier.edition)
        taken += (name.partition("/")[0] for name in attachments_in(after.folder))
        calls = Conversation(System(""), earlier.history).unanswered()
        waiting = dict(zip(after.served.calls, calls, strict=False))
    input_dir = settings.chosen_prompt.folders.input_dir if settings.mode == "sandbox" else None
    unpacked = Unpacked(input_dir, stored, taken, waiting)
    unpacked.add(new, question.param)

    *history, last = unpacked.history
    if isinstance(last, User):
        task = last.text + frontends.advice(new[-1].text, question)
    else:
        history.append(last)
        said = reversed([*(earlier.history if earlier else ()), *history])
        task = next(filter(None, (task_in([each]) for each in said)), "")
    has_answer_file = bool(
        after and waiting and not isinstance(last, User) and ANSWER_FILE in after.served.files.values()
    )
    has_lost_work = any(message.role == "assistant" and (after or is_ours(message)) for message in new)
    brought = Brought(question.offer, not isinstance(last, User), has_answer_file, has_lost_work)
    asked = next((message.text for message in reversed(question.messages) if message.role == "user"), "")
    start = Start(
        settings,
        task=task,
        earlier=earlier,
        history=history,
        title=frontends.own_words(asked),
        attachments=unpacked.files,
        shares_files=True,
    )
    return Plan(start, brought, instructions)


def _settings_for(
    question: Question, settings: RunSettings, instructions: Sequence[str], *, has_links: bool
) -> RunSettings:
    if frontends.is_errand(question):
        settings = RunSettings(settings.model, SandboxSettings(), settings.limits, "plain", _ERRAND, settings.policy)
    if question.schema and settings.schema:
        raise RefusalError(
            400, "this server gives every answer a schema of its own; ask for no other", param=question.param
        )
    schema, prompt = question.schema or settings.schema, settings.chosen_prompt
    if has_links and settings.mode == "sandbox" and not schema:
        instructions = [links.TOLD.format(folder=prompt.folders.output_dir), *instructions]
    added = (text.replace("{", "{{").replace("}", "}}") for text in instructions if text)
    system_prompt = "\n\n".join([prompt.system_prompt, *added])
    return replace(settings, schema=schema, prompt=replace(prompt, system_prompt=system_prompt))


def _lost() -> RefusalError:
    message = "there is no such response, or its run folder has been removed; send the whole conversation instead"
    return RefusalError(400, message, param="previous_response_id", code="previous_response_not_found")
