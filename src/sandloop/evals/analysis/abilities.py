"""Sorts a run's turns by the three abilities that the paper names. It goes by the words of the calls."""

import json
import re
from collections.abc import Iterable

from sandloop.core.messages import Call
from sandloop.core.toolbox import BASH, EDITOR

_PROGRAM = r"(?:^|[;&|(`]|\b(?:sudo|then|do|xargs|time|timeout \d+\w?) )[ \t]*+(?:[\w./]*/)?"  # Where one is named.
_SIGNS = {
    "outside": re.compile(
        r"\b(?:pip3?|apt|apt-get|conda|mamba|npm|cargo|gem|uv)(?: +-\S+)* +(?:install|add|download|update)\b"
        rf"|{_PROGRAM}(?:curl|wget|git clone)\b|\brequests\.(?:get|post)\(|\burlopen\(|\burlretrieve\(",
        re.MULTILINE,
    ),
    "files": re.compile(
        rf"{_PROGRAM}(?:cat(?! *[<>])|ls|head|tail|grep|egrep|rg|find|sed|awk|wc|less|cut|diff|tree|cp|mv|rm|tar|unzip)"
        r"(?=\s|$)|\bopen\((?![^()\n]*['\"][wa]b?['\"])|\.read_(?:text|bytes|csv|json|excel)\(|\b(?:listdir|glob)\(",
        re.MULTILINE,
    ),
    "computation": re.compile(
        rf"{_PROGRAM}(?:python[\d.]*(?! -m pip)|bc|dc|expr|awk|node|perl|ruby|Rscript|julia|octave|gp|sage|java|gcc)"
        r"(?=\s|$)|\$\(\(",
        re.MULTILINE,
    ),
}


def abilities_used(calls: Iterable[Call]) -> set[str]:
    """The abilities that one turn's calls use. Writing the answer or a script uses none; running the script does."""
    used: set[str] = set()
    for call in calls:
        try:
            arguments = dict(json.loads(call.arguments))
        except (ValueError, TypeError, RecursionError):
            continue
        command = str(arguments.get("command", ""))[:20_000]
        if call.name == BASH:
            used |= {name for name, sign in _SIGNS.items() if sign.search(command)}
        elif call.name == EDITOR and command in ("view", "str_replace", "insert"):
            used.add("files")
    return used
