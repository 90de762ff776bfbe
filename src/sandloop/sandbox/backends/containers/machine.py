"""One container."""

import asyncio
import csv
import io
import json
import os
import secrets
import socket
import subprocess
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Generator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import SandboxError
from sandloop.core.events import Notice
from sandloop.sandbox.backends import seccomp
from sandloop.sandbox.backends.containers.engine import Engine, end, name_of
from sandloop.sandbox.backends.containers.gauge import Gauge
from sandloop.sandbox.backends.containers.images import copy_in, extend
from sandloop.sandbox.backends.machine import CAPABILITIES, Machine
from sandloop.sandbox.files import listing, tree
from sandloop.sandbox.files.access import put
from sandloop.sandbox.files.inputs import copy_entries, writable
from sandloop.sandbox.files.survey import Survey
from sandloop.sandbox.image import runtime
from sandloop.sandbox.image.cache import Scratch
from sandloop.sandbox.image.saved import WHOLE, Saved
from sandloop.sandbox.limits import RESERVE
from sandloop.sandbox.network.gate import Streams
from sandloop.sandbox.network.registries import APT_SOURCES, addresses, urls_in
from sandloop.sandbox.network.relay import Relay
from sandloop.sandbox.shell.pipes import Sink, Tap, Transcript
from sandloop.sandbox.shell.supervisor import PATIENCE, RUNTIME_DIR, encode, quote
from sandloop.sandbox.spec import Spec, parents

DEFAULT_IMAGE = "python:3.12-slim"
SELINUX = Path("/sys/fs/selinux/enforce")
_CONFINED = ("--rm", "--interactive", "--user=0", "--cap-drop=ALL", "--security-opt=no-new-privileges")
_RIGHTS = tuple(f"--cap-add={name}" for name in CAPABILITIES)
# Both engines pass on the host's proxy settings, passwords and all, unless these are set.
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_SOURCES = " ".join((*APT_SOURCES, "/etc/apk/repositories", "/etc/pip.conf", "/root/.{pip,config/pip}/pip.conf"))
_MEMORY_IS_LIMITED = "report {tag} $(grep -hxE '[0-9]{1,18}' /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes})"
_PICKED_SINGLY = 8  # For more files, one copy of their whole folder is quicker.
_sources: dict[str, list[str]] = {}  # By image.


@dataclass(frozen=True, slots=True)
class Image:
    """What a container starts from."""

    id: str
    has_inputs: bool = False  # From a `--setup` that saw them.
    may_have_inputs: bool = False  # Others of the same names, as a saved sandbox may.


class Container(Machine):
    """A container with no network, whose first process is the supervisor."""

    meter: Gauge

    def __init__(self, engine: Engine, image: Image, spec: Spec) -> None:
        self._scratch = Scratch(engine.kind)
        super().__init__(spec, image.id.rpartition(":")[2][:16], self._scratch.path, inputs_are_set_up=image.has_inputs)
        self._engine, self._image, self._name = engine, image, name_of(self._scratch.path)
        self._preamble = runtime.preamble(spec)
        self._client: asyncio.subprocess.Process | None = None
        self._tasks: set[asyncio.Task[object]] = set()
        self._relay = Relay(self.gate)
        self._uncharged = self._input_bytes = 0
        self._is_fork = False
        self._links: dict[str, set[str]] = {}  # By folder, as of its last survey.
        self._listed: dict[str, tuple[list[str], bytes]] = {}  # By folder: the last listing, after its checksum.
        self.meter = Gauge(spec.allowance, self.supervisor, self._count_bytes)

    @classmethod
    @asynccontextmanager
    async def started(
        cls, engine: Engine, image: Image, spec: Spec, original: "Container | None" = None
    ) -> AsyncIterator["Container"]:
        container = cls(engine, image, spec)
        try:
            await finish(container._start(original))
            yield container
        finally:
            await finish(container._close())

    def fork(self) -> AbstractAsyncContextManager[Machine]:
        return self.started(self._engine, self._image, self.spec, self)

    async def commit(self, image: str) -> None:
        await self._engine.call("commit", self._name, image)

    async def save(self, folder: Path, *, with_inputs: bool) -> Saved:
        """An engine cannot leave the inputs out."""
        images = [f"localhost/{self._name}:{secrets.token_hex(4)}"]
        try:
            await self.commit(images[0])
            for top in self._volumes():
                with tempfile.TemporaryFile(dir=self._scratch.path) as archive, closing(self.entries(top)) as entries:
                    await asyncio.to_thread(tree.pack, tree.under(top, entries), archive)
                    images.append(f"{images[0]}-{len(images)}")
                    await extend(self._engine, images[-2], archive, images[-1])
            await self._engine.call("save", "--output", str(folder.absolute() / WHOLE), images[-1])
        finally:
            with suppress(SandboxError):
                await finish(self._engine.call("rmi", *reversed(images)))
        return Saved(folder, None, (), self.spec.image)

    async def execute(self, script: str, stdin: bytes | IO[bytes], stdout: Sink, stderr: Sink) -> int:
        if self.supervisor.reports.ended.done():
            raise SandboxError(self.supervisor.failure)
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        taps = [self.tap(out, stdout), self.tap(err, stderr)]
        # The script comes on standard input: other users can read a command line, and it may hold a secret.
        with tempfile.TemporaryFile() as feed, open(out_end, "wb"), open(err_end, "wb"):
            feed.write(encode(self._preamble + script) + b"\0" + (stdin if isinstance(stdin, bytes) else stdin.read()))
            feed.seek(0)
            command = ["exec", "--interactive", self._name, "bash", "-c", 'IFS= read -rd ""; eval "$REPLY"']
            client = await self._engine.spawn(command, feed, out_end, err_end)
        try:
            return await client.wait()
        finally:
            await end(client)
            for tap in taps:
                tap.drain()
                tap.close()

    async def outlet(self) -> tuple[str, Tap]:
        path, made = f"/dev/shm/.sandloop-{self.supervisor.tag()}", asyncio.Event()
        reading, writing = os.pipe()
        tap = self.tap(reading)
        script = f"mkfifo -m 622 {path} && echo >&2 && exec <{path} && rm {path}; cat"
        with open(writing, "wb"):
            command = ["exec", self._name, "bash", "-c", script]
            client = await self._engine.spawn(command, subprocess.DEVNULL, writing, subprocess.PIPE)

        async def attend() -> None:
            assert client.stderr
            try:
                while await client.stderr.read(4096):
                    made.set()
                await client.wait()
            finally:
                made.set()
                await end(client)

        self._keep(asyncio.create_task(attend()))
        await made.wait()
        return path, tap

    async def ready(self) -> None:
        await super().ready()
        await self._relay.listening.wait()

    async def dial(self, port: int) -> socket.socket:
        return await self._relay.dial(port)

    def entries(self, folder: str) -> Generator[tree.Entry, None, None]:
        with closing(self._copied_out(folder)) as entries:
            yield from (entry for entry in entries if entry.name)

    def pick(self, folder: str, names: Iterable[str]) -> Generator[tree.Entry, None, None]:
        wanted = set(names)
        with suppress(tree.UnreadableError):
            # Podman follows a link that it is asked for by name, and Docker takes names in UTF-8 only.
            has_links = self._engine.kind == "podman" and not wanted.isdisjoint(self._links.get(folder, ()))
            if len(wanted) > _PICKED_SINGLY or has_links or not all(map(str.isprintable, wanted)):
                with closing(self.entries(folder)) as entries:
                    yield from (entry for entry in entries if entry.name in wanted)
                return
            for name in wanted:
                with closing(self._copied_out(f"{folder}/{name}")) as entries:
                    yield from (replace(entry, name=name) for entry in islice(entries, 1))

    async def survey(self, folder: str, skip: Collection[str], skip_anywhere: Collection[str] = ()) -> Survey:
        script, began = listing.script(folder, skip, skip_anywhere), time.time()
        # The supervisor answers in a fraction of the time that the engine takes to start a command.
        order = 'report {tag} "$(eval ' + quote(script).replace("{tag}", r"\x7btag}") + ' | cksum)"'
        checksum = (await self.supervisor.ask(order)).words
        known, listed = self._listed.get(folder, ([], b""))
        if not checksum or checksum != known:
            output = bytearray()
            await self.execute(script, b"", lambda data: output.extend(data[: 2**28 - len(output)]), Transcript().add)
            self._listed[folder] = checksum, (listed := bytes(output))
        if not (survey := listing.read(listed, began)):  # The image has no `find` of GNU's.
            survey = Survey()
            entries = (e for e in self.entries(folder) if set(tree.above(e.name)).isdisjoint(skip))
            await asyncio.to_thread(survey.add_unstamped, entries)
        self._links[folder] = {name for name, mark in survey.marks.items() if mark.kind == "link"}
        return survey

    def _copied_out(self, folder: str) -> Generator[tree.Entry, None, None]:
        if self.supervisor.reports.ended.done():
            raise SandboxError(self.supervisor.failure)
        command = [self._engine.kind, "cp", f"{self._name}:{folder.rstrip('/')}", "-"]
        with tempfile.TemporaryFile(dir=self._scratch.path) as archive, tempfile.TemporaryFile() as said:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=said, start_new_session=True) as client:
                assert client.stdout
                read = client.stdout.read
                # An engine sends the holes of a sparse file as zeros, without end.
                room = 3 * self.spec.allowance.disk + 2 * self._input_bytes
                tree.write_sparse(iter(lambda: read(min(2**20, room - archive.tell())), b""), archive)
                if cut := archive.tell() == room:
                    client.kill()
            said.seek(0)
            complaint = said.read().decode(errors="replace").strip()
            if client.returncode and not cut:
                if any(words in complaint.lower() for words in ("not find", "not be found", "no such file", ":path")):
                    return
                raise SandboxError(f"files could not be read from the sandbox: {complaint[-500:]}")
            archive.seek(0)
            with suppress(*([tarfile.ReadError] if cut else [])):
                yield from tree.unpacked(archive)
            if cut:
                raise tree.UnreadableError(f"the files in {folder} are far larger than --disk")

    async def unpack(self, archive: IO[bytes]) -> None:
        await copy_in(self._engine, self._name, archive)

    async def _start(self, original: "Container | None") -> None:
        spec, image = self.spec, self._image.id
        if original:
            self._is_fork, image, self.owner = True, self._name, original.owner
            await original.commit(image)
        options = [*await asyncio.to_thread(self._options, await runtime.runtime_folder()), "--entrypoint=bash"]
        command = ["run", *options, image, "--norc", "--noprofile"]
        self._client = await self._engine.spawn(command, *self.supervisor.streams)
        folders = " ".join(map(quote, (spec.folders.working_dir, spec.folders.input_dir, spec.folders.output_dir)))
        try:
            first = f"source {RUNTIME_DIR}/gauge.sh; mkdir -p {folders}; chmod a+w /proc/1/fd/4"  # That is /dev/stdout.
            await self.supervisor.connect(f"{first}\n{self._preamble}")
        except SandboxError as error:
            cure = "the image needs bash, and `sandloop doctor` checks the rest"
            raise SandboxError(f"{self._engine.kind} could not start the sandbox ({error}); {cure}") from None
        self._keep(asyncio.create_task(self._serve_network()))
        await self._fill(original)
        await self._learn_registries()
        if original is None and not (await self.supervisor.ask(_MEMORY_IS_LIMITED)).words:
            spec.on_event(Notice(f"{self._engine.kind} cannot limit memory on this machine's cgroups.", "warning"))
        self._keep(asyncio.create_task(self.meter.patrol()))

    def _options(self, runtime_folder: Path) -> list[str]:
        allowance, folder = self.spec.allowance, self._scratch.path
        options = [*_CONFINED, *_RIGHTS, f"--name={self._name}", "--hostname=sandbox", "--network=none"]
        options += ["--log-driver=none", "--no-healthcheck", "--workdir=/"]
        options += [f"--memory={allowance.memory}", f"--memory-swap={allowance.memory}"]
        options += (
            [f"--cpus={max(allowance.cpus, 0.01)}"] if allowance.cpus and allowance.cpus < (os.cpu_count() or 1) else []
        )
        options += [f"--shm-size={allowance.memory // 2}", f"--pids-limit={allowance.processes + RESERVE}"]
        options += [_mount(RUNTIME_DIR, runtime_folder)]
        options += [f"--env={name}=" for lower in _PROXIES for name in (lower, lower.upper())]
        # Podman's own profile allows user namespaces, and both engines' allow filling the disk in an instant.
        (folder / "seccomp.json").write_text(json.dumps(seccomp.profile()))
        options += [f"--security-opt=seccomp={folder / 'seccomp.json'}", "--stop-timeout=0"]
        if self.spec.protected:
            copies = folder / "protected"
            copy_entries((entry for entry in self._inputs() if self.spec.is_protected(f"/{entry.name}")), copies)
            (copies / self.spec.folders.input_dir[1:]).mkdir(parents=True, exist_ok=True)
            options += [
                *map(_mount, self.spec.pinned),
                *(_mount(path, copies / path[1:]) for path in self.spec.protected),
            ]
        return options

    def _inputs(self) -> Iterable[tree.Entry]:
        entries = (writable(entry) for original in self.spec.originals for entry in original.entries())
        return tree.under(self.spec.folders.input_dir, entries)

    async def _fill(self, original: "Container | None") -> None:
        """Copy in the inputs; or for a fork, what lies in volumes, which an image does not hold."""
        if original:
            self._input_bytes = original._input_bytes
            for top in self._volumes():
                with closing(original.entries(top)) as entries:
                    await self._put(tree.under(top, entries))
        elif self.spec.inputs:
            self._input_bytes = await asyncio.to_thread(lambda: sum(entry.size for entry in self._inputs()))
            if not self._image.has_inputs:
                if self._image.may_have_inputs:
                    await put(self, self.spec.folders.input_dir, [given.name for given in self.spec.inputs], [])
                await self._put(self._inputs())
        if original or self._input_bytes > 2**20:
            self.meter.disk_used = original.meter.disk_used if original else 0
            self._uncharged = await self._count_bytes() - self.meter.disk_used

    async def _put(self, entries: Iterable[tree.Entry]) -> None:
        with tempfile.TemporaryFile(dir=self._scratch.path) as archive:
            unprotected = (entry for entry in entries if not self.spec.is_protected(f"/{entry.name}"))
            await asyncio.to_thread(tree.pack, unprotected, archive)
            archive.seek(0)
            await self.unpack(archive)

    def _volumes(self) -> list[str]:
        return [path for path in self.spec.pinned if not parents(path)]

    async def _count_bytes(self) -> int:
        size = await self._engine.call("container", "inspect", "--size", "--format", "{{.SizeRw}}", self._name)
        used = int(size) if size.isdigit() else 0
        if volumes := self._volumes():
            said = Transcript()
            await self.execute(f"du -skc {' '.join(map(quote, volumes))} | tail -1", b"", said.add, Transcript().add)
            used += 1024 * sum(int(word) for word in said.text().split()[:1] if word.isdecimal())
        return used - self._uncharged

    async def _learn_registries(self) -> None:
        """Before any command could have changed them."""
        if self._image.id not in _sources:
            said = Transcript()
            await self.execute(f"cat {_SOURCES}", b"", said.add, Transcript().add)
            _sources[self._image.id] = urls_in(said.text())
        self.gate.image_registries.update(addresses(_sources[self._image.id]))

    async def _serve_network(self) -> None:
        await self._relay.run(partial(self._piped, ["exec", "--interactive", self._name, "perl"]))
        if self.spec.rules.mode != "off" or self.spec.rules.allowed or self.spec.settings.publish:
            # An image without Perl gets its relay from a second container on the same loopback.
            beside = ["run", *_CONFINED, f"--network=container:{self._name}", "--entrypoint=perl"]
            beside += [_mount(RUNTIME_DIR, await runtime.runtime_folder()), DEFAULT_IMAGE]
            await self._relay.run(partial(self._piped, beside))
            text = f"The sandbox has no network: that needs perl in the image, or the image {DEFAULT_IMAGE}."
            self.spec.on_event(Notice(text, "warning"))
        self._relay.listening.set()

    @asynccontextmanager
    async def _piped(self, prefix: Sequence[str], words: Sequence[str]) -> AsyncIterator[Streams]:
        process = await self._engine.spawn([*prefix, *words], subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL)
        assert process.stdin and process.stdout
        try:
            yield process.stdout, process.stdin
        finally:
            process.stdin.close()
            await end(process)

    def _keep(self, task: asyncio.Task[object]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.supervisor.hang_up()  # A closed pipe would kill the client, which is to wait until the container is gone.
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._relay.listening.set()
        if self._client:
            try:
                await asyncio.wait_for(self._client.wait(), PATIENCE / 10)  # The supervisor ends with its input.
            except TimeoutError:
                with suppress(SandboxError):
                    await self._engine.call("rm", "--force", "--volumes", self._name)
                await end(self._client)
        await self.disconnect()
        if self._is_fork:
            with suppress(SandboxError):
                await self._engine.call("rmi", self._name)
        await self._scratch.discard()


def _mount(target: str, source: Path | None = None) -> str:
    """The option for a host path that is read-only inside, or without one for a fresh volume."""
    if source and SELINUX.exists() and ":" not in f"{source}{target}":
        return f"--volume={source}:{target}:ro,z"  # Only this form can label it for containers. It is our own copy.
    fields = ["type=bind", f"source={source}", "readonly"] if source else ["type=volume"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([*fields, f"target={target}"])
    return f"--mount={line.getvalue()}"
