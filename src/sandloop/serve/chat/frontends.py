"""What chat front ends add to a conversation of their own accord."""

import re

from sandloop.serve.chat.asking import Question

_TASK = "### Task:"  # How each of Open WebUI's own prompts begins.
_EXCERPTS_END = "</context>"
_TITLE = re.compile(r"5-word-or-less title for the conversation")  # LibreChat's.
_UPLOAD = re.compile(r'<attached_files>\s*<file type="\w+" id="[0-9a-f-]{36}"')


def is_errand(question: Question) -> bool:
    """Whether it asks for a title, tags, follow-ups or search terms. That needs no computer, and no long prompt."""
    said = [message for message in question.messages if message.role != "system"]
    if len(said) != 1 or question.offer.tools or question.previous is not None:
        return False
    text = said[0].text.strip()
    is_text = all(isinstance(part, str) for part in said[0].parts)
    quotes_a_chat = text.startswith(_TASK) and text.endswith(("</chat_history>", "#### Output:"))
    return is_text and (quotes_a_chat or bool(_TITLE.search(text, 0, 200)))


def without_excerpts(text: str) -> str:
    """Open WebUI puts excerpts of the uploads before the newest message alone, so they are not in the next request."""
    if not (text.startswith(_TASK) and _EXCERPTS_END in text):
        return text
    return text.rpartition(f"</source>\n{_EXCERPTS_END}")[2].lstrip()


def names_an_upload(text: str) -> bool:
    """Whether it has the random id by which Open WebUI knows a file."""
    return bool(_UPLOAD.search(text))
