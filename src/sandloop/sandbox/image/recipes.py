"""What goes into cached layers: the standard tools, and the user's `--setup`."""

import re
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from typing import TypeVar

from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Event, Listener, Network, Notice
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox.backends.machine import Machine
from sandloop.sandbox.box import Box
from sandloop.sandbox.image.cache import digest
from sandloop.sandbox.image.config import Config
from sandloop.sandbox.image.progress import Progress
from sandloop.sandbox.image.runtime import VENV
from sandloop.sandbox.limits import Allowance
from sandloop.sandbox.spec import Spec

PYTHON_PACKAGES = "numpy scipy sympy mpmath matplotlib pandas pypdf openpyxl xlrd"
TIME_LIMIT = 3600
_TOOLS = f"""
set -e
missing=
python3 -c 'import ensurepip' 2>/dev/null || missing=python3-venv
for tool in curl git; do command -v $tool >/dev/null || missing+=" $tool"; done
if [[ $missing ]] && command -v apt-get >/dev/null; then
    apt-get update
    apt-get install -y --no-install-recommends ca-certificates $missing
fi
python3 -m venv {VENV}
{VENV}/bin/pip install --no-cache-dir --progress-bar off --retries 2 --prefer-binary {PYTHON_PACKAGES}
{VENV}/bin/python -c 'import matplotlib.pyplot' # Builds its list of fonts.
"""
_PACKAGES = f"""
grep -hE '^(Package|Version):' /var/lib/dpkg/status
printf '%s\\n' {{{VENV},/usr/local}}/lib/python*/*-packages/*.dist-info
"""


Files = TypeVar("Files", bound=Hashable)  # What a kind of sandbox starts from.
_offline: set[Hashable] = set()


class _NoToolsError(SandboxError):
    pass


@dataclass(frozen=True, slots=True)
class Recipe:
    """A command whose effect on the files is kept."""

    kind: str
    title: str
    command: str
    spec: Spec  # Of the sandbox that runs it.
    key: str

    def announce(self) -> None:
        self.spec.on_event(Notice(f"{self.title}. This is done once, and kept for later runs."))

    async def build(self, machine: Machine) -> str:
        """Run the command, and give a digest of the packages that the machine then has."""
        box = Box(machine)
        done = await box.run(self.command, timeout=TIME_LIMIT, on_output=Progress(self.spec.on_event).tick)
        if done.exit_code:
            ending = f"ran for over {TIME_LIMIT} s" if done.timed_out else f"ended with status {done.exit_code}"
            if self.kind == "setup":
                raise UsageError(
                    f"--setup {ending}; mend the command and run again. Its last output:\n{tail(done.output)}"
                )
            cure = "check that pip works on this machine, or do without them by --network off"
            raise _NoToolsError(
                f"installing the sandbox's tools {ending}; {cure}. The last output:\n{tail(done.output)}"
            )
        return digest((await box.exec(["bash", "-c", _PACKAGES])).stdout)


async def with_tools(spec: Spec, bare: Files, extend: Callable[[Recipe], Awaitable[Files]]) -> Files:
    """Add the standard tools. Only with `--network off`, as on a machine that is offline, may they be missing."""
    if spec.rules.mode != "off" or bare not in _offline:
        plain = Spec.of(SandboxSettings(), _without_hosts(spec.on_event))
        try:
            return await extend(
                Recipe("tools", "Installing scientific tools for Python", _TOOLS, plain, digest(_TOOLS))
            )
        except _NoToolsError:
            if spec.rules.mode != "off":
                raise
            _offline.add(bare)
    spec.on_event(Notice("The sandbox lacks NumPy and the other tools, which could not be installed.", "warning"))
    return bare


def setup(spec: Spec) -> Recipe | None:
    """It sees the inputs only if it names them: otherwise each new input would mean running it again."""
    command = spec.settings.setup
    if not command or spec.settings.kept:
        return None
    names = [spec.folders.input_dir.rpartition("/")[2], *(given.name for given in spec.inputs)]
    named = any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", command) for name in names)
    inputs = spec.inputs if named or spec.folders.input_dir == spec.folders.working_dir else ()
    # A folder's own times change with what is left out of it too, such as each new run folder.
    originals = spec.originals if inputs else ()
    lent = (entry for each in originals for name in sorted(each.lent) for entry in each.given.entries(start=name))
    contents = [*(each.stamps for each in originals), *((e.name, e.kind == "folder" or e.stamp) for e in lent)]
    key = digest(command, spec.folders, sorted(spec.variables.items()), contents)
    # It runs as root, and like the model's commands it has the image's variables and starts in its folder.
    image = Config(spec.image.env, spec.image.workdir)
    own = replace(builder(spec), inputs=inputs, originals=originals, variables=spec.variables, image=image)
    return Recipe("setup", "Running --setup", command, own, key if image == Config() else digest(key, image))


def builder(spec: Spec) -> Spec:
    """For a sandbox that prepares this one. It may reach the registries, and has none of the user's files or values."""
    settings = replace(spec.settings, terms=None)
    rules = replace(spec.rules, mode="packages" if spec.rules.mode == "off" else spec.rules.mode, only=None)
    bare = replace(spec, settings=settings, inputs=(), originals=(), protected=(), variables={}, image=Config())
    return replace(bare, rules=rules, allowance=Allowance.of(settings), on_event=_without_hosts(spec.on_event))


def tail(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-12:])


def _without_hosts(on_event: Listener) -> Listener:
    """What a build fetches is not the model's doing, and only the first run would show it."""

    def listen(event: Event) -> None:
        if not isinstance(event, Network):
            on_event(event)

    return listen
