"""Says how a reply ended. Providers have no agreed words for that."""

import re
from typing import Literal

from pydantic_ai.messages import ModelResponse

from sandloop.core.errors import FilteredError, TransientError

Ending = Literal["whole", "cut_off", "garbled"]

_GARBLED = re.compile(r"malformed_function|unexpected_tool|invalid_tool|too_many_tool")
_FILTERED = re.compile(r"filter|safety|sensitive|guardrail|refus|block|prohibit|moderat|censor|toxic")
_CUT_OFF = re.compile(r"length|max_?\w*tokens|context|limit|repetition")
_FAILED = re.compile(r"error|abort|cancel|fail|incomplete|interrupt|unfinished")
_WHOLE = re.compile(r"stop|^eo[sgt]|^end|tool|function|complete|finish(ed)?$|normal|success|done")


def ending_of(response: ModelResponse, model: str) -> Ending:
    """Raises `TransientError` for a reply that the provider did not let end: its text must not pass for an answer."""
    details = response.provider_details or {}
    said = str(details.get("block_reason") or details.get("finish_reason") or "")
    word, known = said.lower(), response.finish_reason
    if refusal := details.get("refusal"):
        raise FilteredError(f"{model} gave a refusal ({' '.join(str(refusal).split())[:300].rstrip('.')})")
    if known == "content_filter" or _FILTERED.search(word):
        what = "the prompt was blocked" if details.get("block_reason") else "the reply was stopped"
        raise FilteredError(f"{what} by the content filter of {model} ({said or known})")
    if _GARBLED.search(word):
        return "garbled"
    if known == "length" or _CUT_OFF.search(word):
        return "cut_off"
    if not word:  # The last chunks of some routers give only the token counts.
        if known in (None, "error") or not response.usage.output_tokens:
            raise TransientError(f"the reply of {model} broke off")
    elif known == "error" or _FAILED.search(word) or not (known or _WHOLE.search(word)):
        raise TransientError(f"the server ended the reply of {model} early ({said[:80]})")
    return "garbled" if known == "tool_call" and not response.tool_calls else "whole"
