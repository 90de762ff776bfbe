"""Worked examples. Small models copy the form of earlier turns far better than they follow instructions."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from sandloop.core.messages import Call, Reply, ToolResult, User
from sandloop.core.settings import Folders
from sandloop.core.toolbox import BASH

Turns = tuple[User | Reply | ToolResult, ...]


@dataclass(frozen=True, slots=True)
class Example:
    """One of a prompt file's own."""

    task: str
    command: str
    output: str
    answer: str


def of_a_file(given: Iterable[Example]) -> Turns:
    return tuple(turn for each in given for turn in _worked(each.task, "bash", each.command, each.output, each.answer))


def of_commands(folders: Folders) -> Turns:
    """These go with every prompt but the short one. A model that cannot call tools may be small, whatever its name."""
    table, notes = f"{folders.input_dir}/example.csv", f"{folders.input_dir}/example.txt"
    return (
        *_worked("What is 4817 times 263, minus 19?", "bash", 'python3 -c "print(4817 * 263 - 19)"', "1266852"),
        *_worked(
            f"File {notes} (845 bytes) begins:\nMon sunny\nTue rain\n\nOn how many days was there rain?",
            "bash",
            f"grep -c rain {notes}",
            "23",
        ),
        *_worked(
            f"File {table} (612 bytes, separator ',') begins:\nname,team,hours\nAda,red,7.5\n\n"
            "How many hours did the red team work in all?",
            "bash",
            f"python3 -c \"\nimport pandas as pd\ndf = pd.read_csv('{table}', sep=',')\n"
            "print(df[df['team'] == 'red']['hours'].sum())\n\"",
            "131.5",
        ),
    )


def of_programs(folders: Folders) -> Turns:
    """Python needs no quoting, which a small model gets wrong. A file that has not been shown is looked at first."""
    days, notes, work = (f"{folders.input_dir}/{name}" for name in ("days.txt", "memo.txt", "work.csv"))
    return (
        *_worked("What is 12 choose 5, plus 9?", "python", "import math\nprint(math.comb(12, 5) + 9)", "801"),
        *_worked(
            f"File {days} (845 bytes) begins:\nMon sunny 21\nTue rain 9\n\nHow warm was the warmest day with rain?",
            "python",
            f"lines = open('{days}').read().splitlines()\n"
            "print(max(int(line.split()[2]) for line in lines if 'rain' in line))",
            "17",
        ),
        *_worked(
            f"File {notes} (2,310 bytes) begins:\nDear all,\n\nWho has the key?",
            "python",
            f"print([line for line in open('{notes}') if 'key' in line.lower()])",
            "['Omar keeps the key.\\n']",
            "Omar",
        ),
        User(f"Files in {folders.input_dir}:\nwork.csv\n\nWhich team worked the fewest hours?"),
        *_step("python", f"print(open('{work}').read(25))", "team;hours\nred;7.5\nblue;6"),
        *_step(
            "python",
            f"import pandas as pd\ndf = pd.read_csv('{work}', sep=';')\n"
            "print(df.groupby('team')['hours'].sum().idxmin())",
            "green",
        ),
        Reply("green"),
    )


def of_chores(folders: Folders) -> Turns:
    """For tasks that ask for a change, and not for an answer. The image may have no Python."""
    return (
        User("The server's port in /srv/example must be 9000."),
        *_step("bash", "grep -rn port /srv/example", "/srv/example/app.conf:4:port = 80"),
        *_step(
            "bash",
            "cd /srv/example && sed -i 's/^port = .*/port = 9000/' app.conf && grep port app.conf",
            "port = 9000",
        ),
        Reply("The port in /srv/example/app.conf is now 9000."),
    )


def _worked(task: str, language: str, code: str, output: str, answer: str = "") -> Turns:
    return User(task), *_step(language, code, output), Reply(answer or output)


def _step(language: str, code: str, output: str) -> Turns:
    call = Call("example", BASH, json.dumps({"command": code}))
    return Reply(calls=(call,), raw=f"```{language}\n{code}\n```"), ToolResult(call.id, BASH, output)
