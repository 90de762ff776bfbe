"""What chat front ends add to a conversation of their own accord."""

import re

from sandloop.serve.chat.asking import Question

_TASK = "### Task:"  # How each of Open WebUI's own prompts begins.
_EXCERPTS_END = "</context>"
_ERRAND = re.compile(rf"{_TASK}\n.{{0,120}}(title|tags|follow-up|send next|search queries|autocompletion|image gen)")
_TITLE = re.compile(r"5-word-or-less title for the conversation")  # LibreChat's.
_UPLOAD = re.compile(r'<attached_files>\s*<file type="\w+" id="[0-9a-f-]{36}"')
_UPLOADS = re.compile(r"\A<attached_files>.*?</attached_files>\s*", re.DOTALL)
_READERS = ("view_file", "view_knowledge_file")  # Its tools that give an upload's text.
_ELSEWHERE = "The front end keeps these files, so they are not on your computer. A <source> may be only an excerpt."
_READ = "For the whole text of one, call {tool} with its id and a max_chars of 100000. Long results are saved as files."
_NO_READER = "If the work needs more than you have, say so."


def is_errand(question: Question) -> bool:
    """Whether it asks for a title, tags, follow-ups or search terms. That needs no computer, and no long prompt."""
    said = [message for message in question.messages if message.role != "system"]
    if len(said) != 1 or question.offer.tools or question.previous is not None:
        return False
    text = said[0].text.strip()
    is_text = all(isinstance(part, str) for part in said[0].parts)
    quotes_a_chat = bool(_ERRAND.match(text)) and "</chat_history>" in text
    return is_text and (quotes_a_chat or bool(_TITLE.search(text, 0, 200)))


def without_excerpts(text: str) -> str:
    """Open WebUI puts excerpts of the uploads before the newest message alone, so they are not in the next request."""
    if not (text.startswith(_TASK) and _EXCERPTS_END in text):
        return text
    return text.rpartition(f"</source>\n{_EXCERPTS_END}")[2].lstrip()


def without_memories(text: str) -> str:
    """Open WebUI puts what it remembers of a person in the system prompt, and that changes from turn to turn."""
    before, _, rest = text.partition("<memory_context>")
    _, end, after = rest.rpartition("</memory_context>")
    return f"{before.strip()}\n{after.strip()}".strip() if end else text


def own_words(text: str) -> str:
    return _UPLOADS.sub("", without_excerpts(text))


def advice(text: str, question: Question) -> str:
    """For a message with Open WebUI's uploads. A model would look for them in vain, or compute on the excerpts."""
    if not names_an_upload(text):
        return ""
    offered = {tool.name for tool in question.offer.tools}
    way = next((_READ.format(tool=tool) for tool in _READERS if tool in offered), _NO_READER)
    return f"\n\n({_ELSEWHERE} {way})"


def names_an_upload(text: str) -> bool:
    """Whether it has the random id by which Open WebUI knows a file."""
    return bool(_UPLOAD.search(text))
