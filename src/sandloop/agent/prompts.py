"""Everything that the model is told, apart from the tools' own descriptions and results."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace

from sandloop.agent import examples
from sandloop.core.messages import System
from sandloop.core.settings import Folders

EMPTY = "Your reply was empty. Go on with the task, or give your answer."
CUT_OFF = "Your reply hit the length limit and was cut off. Go on in shorter steps, or give your answer."
CALL_CUT_OFF = "This call was not run: your reply hit the length limit in the middle of it. Work in smaller pieces."
NOT_A_CALL = (
    "Nothing was run: your reply looks like a tool call, but it could not be read. Make the call again, in exactly the "
    "form that you were given for tools. If that text was your answer, write it to answer.txt in the output folder."
)
NO_ANSWER = "You have left no answer and no files. Reply with your answer, or make the files and submit again."
INTERRUPTED = "The run was interrupted before this call had a result. It may have run in part, or not at all."
NO_OUTPUT = "[No output.]"
UNDONE = "(The user has undone your last turn. The files in {folder} are as they were before it.)"
ADDED = "(The user has added to your inputs.)"
KEPT_SANDBOX = (
    "(The computer has been restarted. Its files and added packages are kept, except in the inputs' .git. "
    "Running programs and the shell's state are gone.)"
)
NEW_SANDBOX = (
    "(The computer has been restarted. Your edits to the inputs are kept, except in .git and in what .gitignore "
    "ignores, and so are the regular files in the output folder. Other files, added packages and the shell's state "
    "are gone.)"
)
LOST = "(Some of that work has been lost or changed since, so look before you rely on it.)"
FORGOTTEN = "(Your computer may lack the files of some earlier turns, so look before you rely on them.)"
CHECK = "Your work is accepted only once this command passes in {folder}: `{check}`"
PROTECTED = "These paths are protected, so nothing there can be changed, moved or removed: {paths}"
TIME_LIMIT = "A command is ended after {seconds:g} s, unless you give execute_bash a longer timeout."
SCHEMA = "Your answer must be JSON that fits this JSON Schema, with nothing else: {schema}"
NO_SCHEMA = "(Your answer no longer has to be JSON.)"
SKILLS = "(Each folder in {folder} has a SKILL.md. Follow any that fits the task.)"
SET_ASIDE = "[Cut, to keep your context short. All {size:,} characters are in {path}]"
CUT = "[Cut, to fit your context.]"
_ONLINE = "Explore it, and install what you need."
_OFFLINE = "Explore it. It has no network{but}, so work with the programs that are there."
# Where modes are compared, only the task says what form the answer takes.
_NEUTRAL = {
    "reply with the answer alone, or write it to": "reply with your answer, or write it to",
    ", and end your reply with the final answer.": ". When you have finished, reply with your answer.",
}


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt file. The texts may hold `{problem_statement}`, `{inputs}` and the folders' names in braces."""

    system_prompt: str
    instance_prompt: str = "{problem_statement}"
    folders: Folders = Folders()
    # Stored digests are made of the `str`, so these stay out of the `repr`.
    shown: Callable[[Folders], examples.Turns] = field(default=examples.of_commands, repr=False)
    is_default: bool = field(default=False, repr=False)  # Nobody has chosen the system prompt.
    own_examples: tuple[examples.Example, ...] | None = field(default=None, repr=False)  # In place of `shown`.

    def __str__(self) -> str:
        return repr(self) if self.own_examples is None else f"{self!r} {self.own_examples!r}"

    @property
    def is_named(self) -> bool:
        return self in NAMED.values()

    def system(self, task: str, inputs: str) -> System:
        shown = self.shown(self.folders) if self.own_examples is None else examples.of_a_file(self.own_examples)
        return System(self._fill(self.system_prompt, task, inputs), shown)

    def task(self, task: str, inputs: str) -> str:
        return self._fill(self.instance_prompt, task, inputs)

    def worded_as(self, other: "Prompt") -> "Prompt":
        return replace(self, system_prompt=other.system_prompt, shown=other.shown, is_default=False)

    def fitted(self, *, reachable: Sequence[str] | None, neutral: bool) -> "Prompt":
        """`reachable` are the only hosts, if the network is off."""
        changes = dict(_NEUTRAL) if neutral else {}
        if reachable is not None:
            changes[_ONLINE] = _OFFLINE.format(but=f" but {', '.join(reachable)}" if reachable else "")
        text = self.system_prompt
        for old, new in changes.items():
            text = text.replace(old, new)
        return replace(self, system_prompt=text)

    def _fill(self, template: str, task: str, inputs: str) -> str:
        """Like `str.format`, except that other braces, as in `\\boxed{}`, stay as they are."""
        values = {"problem_statement": task, "inputs": inputs, **asdict(self.folders)}
        pattern = r"\{\{|\}\}|\{(" + "|".join(values) + r")\}"
        return re.sub(pattern, lambda match: values[match[1]] if match[1] else match[0][0], template).strip()


# What every model got in the first three editions. In later ones it stands for SHORT or FULL, as suits the model.
SANDBOX = Prompt(
    system_prompt="""\
You have a Linux computer of your own, with bash and Python. Explore it, and install what you need.
Work things out by running code, never in your head, and never make a result up. Read each output before you go on.
You work in {working_dir}. The user's files are in {input_dir}. Save the files that you are asked for in {output_dir}.
When you have finished, reply with the answer alone, or write it to {output_dir}/answer.txt and call submit.""",
    instance_prompt="{inputs}\n\n{problem_statement}",
    is_default=True,
)
SHORT = Prompt(
    system_prompt="""\
You are a Python programmer with a Linux computer. Never answer from your head: run a short program that prints the \
answer. The user's files are in {input_dir}. Save the files that you are asked for in {output_dir}.""",
    instance_prompt=SANDBOX.instance_prompt,
    shown=examples.of_programs,
)
FULL = Prompt(
    system_prompt="""\
You have a Linux computer of your own, with bash and Python. Explore it, and install what you need.
You work in {working_dir}. The user's files are in {input_dir}. Save the files that you are asked for in {output_dir}.
The user has given you a computer because they want work that is tested, whether or not the task is about code. \
Extra steps cost them far less than a wrong answer.

How to work:
- Look first. See which files there are and how they are laid out before you write code that reads them. Search a \
long file with grep or a script, and read around the matches.
- Compute. Counting, arithmetic, algebra, dates, sorting and searching go wrong in the head, so do them in code. \
Derive each result from the data: a script that prints an answer that you had in mind shows nothing.
- Use what exists. If a library or a program knows the field better than you do, use that.
- Read each output. If something fails, find the cause and mend it. Never make up a result, and never weaken a test \
or a requirement to get past it. Where you can, confirm a computed answer in a second way.

Always check before you hand in. If the request states any requirement for the result, such as its format, length, \
counts, order, punctuation, or words to use or avoid, then do not answer in your first reply, however short or easy \
it looks. You cannot see letters or count words reliably, and the requirements that feel obvious are the ones that get \
missed. Instead:
1. Save your result in a file. A text that is itself the answer goes in {output_dir}/answer.txt.
2. In the same command, run a script that tests every stated requirement on that file, each in its strictest sense \
and over the whole text, and prints what passes and what fails.
3. Mend what fails, and test again.

How to finish:
- If your answer is in answer.txt, call submit. The user gets that text exactly, so put nothing else in it.
- Otherwise reply without a call, in a message that stands on its own. Follow any form that the request asks for. If \
it asks for none, give the answer first, then briefly what it rests on, which files you made, and anything that you \
could not do or confirm.
- In a conversation, a greeting or a question about your earlier work needs no command.""",
    instance_prompt=SANDBOX.instance_prompt,
)
# For a task that brings its own image, and is graded by the state in which it is left. The folders are Harbor's logs.
MACHINE = Prompt(
    system_prompt="""\
You have a Linux computer of your own, with bash. Explore it, and install what you need.
Carry the task out on this computer. What counts is the state that you leave it in: its files, its settings and the \
programs that are still running. Nobody is there to answer questions.
Look at what is there before you change it. Use exactly the paths, names and formats that the task gives. Start a \
service in the background, with its output in a file. Read each output, and if something fails, find the cause and \
mend it. Before you finish, test every requirement of the task.
When you have finished, reply without a call, and say briefly what you did.""",
    instance_prompt=SANDBOX.instance_prompt,
    folders=Folders("/logs/agent", "/logs/agent/input", "/logs/artifacts"),
    shown=examples.of_chores,
)
NAMED = {"short": SHORT, "full": FULL}
PLAIN = Prompt(system_prompt="Work through the task with care, and end your reply with the final answer.")


def timed_out(seconds: float) -> str:
    return f"[Timed out after {seconds:g} s, and was ended.]"
