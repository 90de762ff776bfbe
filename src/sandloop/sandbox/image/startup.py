"""What a Dockerfile's WORKDIR, USER and ENTRYPOINT ask of a sandbox that has just started."""

from dataclasses import astuple

from sandloop.core.errors import UsageError
from sandloop.core.events import Notice
from sandloop.sandbox.backends.machine import Machine
from sandloop.sandbox.shell.pipes import Transcript
from sandloop.sandbox.shell.supervisor import RUNTIME_DIR, quote

LOG = "/tmp/entrypoint.log"
_STARTED = "/dev/shm/.started"
_IN_PLACE_OF_CMD = ("sh", "-c", f": >{_STARTED}; exec sleep infinity")
# It has two seconds to end, or to get as far as its CMD, before the first command comes.
_ENTRYPOINT = """
ulimit -m {tag}; {confinement}
{words} </dev/null >{log} 2>&1 &
for _ in {{1..100}}; do
    [[ -e {started} ]] && break
    kill -0 $! 2>/dev/null || {{ wait $! || {{ tail -n 5 {log}; exit 1; }}; break; }}
    sleep 0.02
done
rm -f {started}
"""


async def start_up(machine: Machine) -> list[str]:
    """Gives what the model should know."""
    spec, remarks = machine.spec, []
    if spec.start_dir != spec.folders.working_dir:
        remarks.append(f"(Commands and relative paths start in {spec.start_dir}, the image's working folder.)")
    if spec.other_user:
        if machine.lacks_users:
            raise UsageError(
                f"root is this sandbox's only user, and the task needs {spec.other_user}: {machine.lacks_users}"
            )
        await _hand_over(machine, f"{RUNTIME_DIR}/become {quote(spec.other_user)}")
        remarks.append(f"(Commands run as the user {spec.other_user}, who cannot become root.)")
    if spec.image.entrypoint:
        become = [] if spec.image.runs_as_root else [f"{RUNTIME_DIR}/become", spec.image.user]
        waits = bool(spec.image.command or spec.settings.terms)
        argv = [*become, *spec.image.entrypoint, *(_IN_PLACE_OF_CMD if waits else ())]
        words, said = " ".join(map(quote, argv)), Transcript()
        tag, confinement = machine.supervisor.tag(), spec.confinement
        script = _ENTRYPOINT.format(tag=tag, confinement=confinement, words=words, started=_STARTED, log=LOG)
        await machine.ready()
        if await machine.execute(script, b"", said.add, said.add):
            given = ", which got a command that waits in place of its CMD," * waits
            spec.on_event(Notice(f"The image's ENTRYPOINT{given} failed: {said.text().strip()}", "warning"))
    return remarks


async def _hand_over(machine: Machine, become: str) -> None:
    spec, said = machine.spec, Transcript()
    inputs = " ".join(quote(f"{spec.folders.input_dir}/{given.name}") for given in spec.inputs)
    script = f"""
        owner=$({become} sh -c 'echo $(id -u):$(id -g)') || exit
        chown -h "$owner" {" ".join(map(quote, astuple(spec.folders)))} 2>/dev/null
        chown -hR "$owner" {inputs} 2>/dev/null
        echo "$owner"
    """
    await machine.execute(script, b"", said.add, said.add)
    user, _, group = said.text().strip().partition(":")
    if not (user.isdecimal() and group.isdecimal()):
        raise UsageError(f"the image's USER {spec.other_user} cannot be used ({said.text().strip()}); mend the image")
    machine.owner = int(user), int(group)
