"""Finds the final answer in what a model wrote. A reply and an answer file get the same treatment."""

import json
import re
from contextlib import suppress

from sandloop.core.text.reasoning import visible
from sandloop.core.text.wording import as_text

# What `printf` and `echo -e` make of LaTeX: the backslash and the next letter become one control character.
_MANGLED = re.compile(r"[\a\b\f\v](?=[a-z])|\t(?=ext|imes|heta|an\b|frac)|\r(?=ight|ho\b)")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BETWEEN_BOXES = re.compile(
    r"(?:[\s$]|\\[][()]|\\q?quad)*+(?:,|and|or|\\text\{ ?(?:and|or) ?\})(?:[\s$]|and|or|\\\()*+"
)
# "Answer" in other languages that benchmarks are translated into.
ANSWER_WORDS = (
    "答案|答え|正解|정답|답변|ответ|відповідь|respuesta|resposta|réponse|risposta|antwort|antwoord|"
    "odpowiedź|odpověď|cevap|yanıt|jawaban|jawapan|đáp án|câu trả lời|คำตอบ|उत्तर|উত্তর|సమాధానం|الإجابة|الجواب|پاسخ|"
    "جواب|תשובה|απάντηση|svar|vastaus|válasz|răspuns|jibu"
)
_LABEL = re.compile(
    rf"^[ \t>*_#]*+(?:[^\n:：.。]{{0,14}}?(?:{ANSWER_WORDS})(?![a-z])[^\n:：.。\d]{{0,14}}|答|답)[:：](?:\*\*(?=\s))?|"
    r"^[ \t>*_#]*+(?:(?:the |my )?(?:final |correct )?answer[*_ ]*+(?::|is\b:?)|(?-i:A):)(?:\*\*(?=\s))?"
    r"|^#### (?=[-$\d])",
    re.IGNORECASE | re.MULTILINE,
)


def offered(answer: str) -> str:
    """Where the final answer is to be found: the last `<answer>` element, a JSON object's `answer`, or all visible."""
    text = visible(answer)
    _, opened, inside = text.rpartition("</answer>")[0].rpartition("<answer>")
    return (opened and inside.strip()) or _from_json(text) or text


def _from_json(text: str) -> str:
    """The `answer` of the object that a reply ends with, bare or in a code fence, unless it has a box or a label."""
    body = text.rstrip().removesuffix("```").rstrip()
    starts = [found.start() for found in re.finditer(r"(?m)^\{", body)] if body.endswith("}") else []
    if starts and not (_BOX.search(text) or _LABEL.search(text)):
        with suppress(ValueError, RecursionError):
            fields = {key.lower().replace(" ", "_"): value for key, value in json.loads(body[starts[-1] :]).items()}
            if (value := fields.get("answer", fields.get("final_answer"))) is not None:
                return _unmangled(", ".join(map(as_text, value)) if isinstance(value, list) else as_text(value))
    return ""


def boxed(answer: str) -> str | None:
    """What the last `\\boxed{}` holds. Boxes that "and" or a comma join to it are listed with it."""
    text = _unmangled(answer)
    contents: list[str] = []
    end = 0
    while box := _BOX.search(text, end):
        close = _closing_brace(text, box.end())
        if close is None:
            break
        if not _BETWEEN_BOXES.fullmatch(text, end, box.start()):
            contents = []
        contents.append(text[box.end() : close].strip())
        end = close + 1
    return ", ".join(dict.fromkeys(contents)) or None


def _unmangled(text: str) -> str:
    return _MANGLED.sub(lambda found: "\\" + "abtnvfr"[ord(found[0]) - 7], text)


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for mark in re.compile(r"\\.|[{}]").finditer(text, start):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return mark.start()
    return None


def labelled(answer: str) -> str | None:
    """What follows the last line that opens with a label such as "Answer:"."""
    labels = list(_LABEL.finditer(answer))
    return (answer[labels[-1].end() :].strip() or None) if labels else None


def final_answer(answer: str) -> str:
    """The boxed or labelled part of an answer, or else all of it."""
    text = offered(answer)
    found = boxed(text) or labelled(text) or text.strip()
    words = re.fullmatch(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}", found)
    return words[1].strip() if words else found
