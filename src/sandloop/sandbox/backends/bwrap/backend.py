"""Starts bubblewrap sandboxes, building the layers that they need first."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from functools import lru_cache, partial
from glob import glob
from pathlib import Path

from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Notice
from sandloop.sandbox.backends.bwrap import host, launcher, layers, program, step
from sandloop.sandbox.backends.bwrap.machine import BwrapMachine
from sandloop.sandbox.image import cache, recipes, supervised
from sandloop.sandbox.image.config import SYSTEM_PATH, Config
from sandloop.sandbox.image.finding import Finder
from sandloop.sandbox.image.oci import naming_damage
from sandloop.sandbox.image.readers import FolderReader, Reader
from sandloop.sandbox.image.runtime import VENV
from sandloop.sandbox.image.saved import Saved
from sandloop.sandbox.image.sources import Source
from sandloop.sandbox.image.store import Built, Command, Fetch, Packing, Running, Store
from sandloop.sandbox.network.registries import APT_SOURCES, urls_in
from sandloop.sandbox.shell.pipes import Sink
from sandloop.sandbox.spec import Spec, source_of


async def check() -> str:
    """Describe the bubblewrap that works here, or raise `UnavailableError`."""
    found = await program.find()
    return f"bubblewrap {'.'.join(map(str, found.version))} at {found.path}"


@asynccontextmanager
async def start(spec: Spec, kind: type[BwrapMachine] = BwrapMachine) -> AsyncIterator[BwrapMachine]:
    """`kind` runs all that the user or the model has written, builds and `--setup` too."""
    source, users = source_of(spec.settings), (await program.find()).users
    built, below, base = await Finder(Layers(spec, kind), spec.settings.base_image).start(source)
    stack, image = await host.scaffolded(built.files), built.config
    stack = replace(stack, base=base, floor=len(stack.layers) if built.files is below.files else stack.floor)
    if not (image.runs_as_root or users.first):
        if spec.settings.terms:  # Its verdict could be another.
            raise UsageError(f"the image has the USER {image.user}, and {users.lack}; {users.cure}")
        spec.on_event(Notice(f"Commands run as root and not as {image.user}, since {users.lack}.", "warning"))
        image = replace(image, user="")
    spec = replace(spec, image=image)
    if recipe := await asyncio.to_thread(recipes.setup, spec) if spec.settings.setup else None:
        # Its files have owners only where there are users.
        stack = replace(
            await _extend(stack, recipe, (stack.layers, users.first), kind), has_inputs=bool(recipe.spec.inputs)
        )
    async with _with_inputs(stack, spec, kind) as machine:
        yield machine


class Layers(Store[host.Stack]):
    """Images as stacks of cached layers."""

    def __init__(self, spec: Spec, kind: type[BwrapMachine]) -> None:
        super().__init__(spec)
        self._kind = kind

    def made(self, files: host.Stack) -> str:
        times = [(layer / "packages").stat().st_mtime_ns for layer in files.layers if layer.name.startswith("run-")]
        return cache.digest(times) if times else ""

    async def empty(self) -> host.Stack:
        return host.Stack((), is_bare=True)

    async def own(self, source: Source) -> Built[host.Stack] | None:
        if source.kind == "folder":
            stack = await host.image_stack(Path(source.where).resolve(), self.spec.on_event)
            return Built(stack, stack.layers[0].name)
        if source.kind != "host":
            return None
        stack = await host.host_stack(self.spec.on_event)
        # Tools that needed nothing from apt are good for as long as the host keeps its Python.
        basis = _python() if _has_tools() else stack.layers
        stack = await recipes.with_tools(self.spec, stack, partial(_extend, stack, basis=basis))
        return Built(stack, stack.fingerprint, Config({"PATH": f"{VENV}/bin:{SYSTEM_PATH}"}))

    async def unpacked(self, name: str, key: str, fetch: Fetch) -> Built[host.Stack]:
        async def build(layer: Path) -> None:
            self.progress.say(f"Getting the image {name}. This is done once, and kept for later runs.")
            room, folder = self.room(f"the image {name}"), layer.parent
            stage = launcher.Stage((await program.find()).namespace, str(cache.make_folder(layer / host.ROOT)))
            with ExitStack() as closing, naming_damage(name):
                packed = await self.progress.in_thread(partial(fetch, closing, folder, room.anew()))
                for number in range(len(packed.blobs)):
                    with tempfile.TemporaryFile(dir=folder) as plain:
                        left = room.left
                        await self.progress.in_thread(partial(packed.spool, number, plain, room))
                        await layers.unpack_at(stage, plain, "names", room.anew(left))
                (layer / "config.json").write_text(json.dumps(packed.config.as_oci()))
            (layer / "packages").write_text(packed.identity)
            (layer / "sources").write_text("\n".join(await asyncio.to_thread(_registries_in, layer)))

        stack = await layers.extended(await self.empty(), "packed", key, build)
        (layer,) = stack.layers
        config = Config.from_oci(json.loads((layer / "config.json").read_bytes()))
        return Built(
            replace(stack, sources=tuple((layer / "sources").read_text().split())), host.packages_of(layer), config
        )

    async def with_saved(self, files: host.Stack, saved: Saved) -> host.Stack:
        return await layers.with_saved(files, saved, self.room(str(saved.folder)))

    async def with_files(self, files: host.Stack, key: str, pack: Packing) -> host.Stack:
        async def build(layer: Path) -> None:
            with tempfile.TemporaryFile(dir=layer.parent) as archive:
                await pack(archive)
                await layers.unpack(files, layer, archive, "", self.room("it"))

        return await layers.extended(files, "step", key, build)

    async def with_run(self, files: host.Stack, key: str, run: Running) -> host.Stack:
        async def carry_out(layer: Path, command: Command, sink: Sink) -> int:
            if self._kind is BwrapMachine:
                return await step.carry_out(files, recipes.builder(self.spec), layer, command, sink)
            async with self._kind.started(
                await host.scaffolded(files), supervised.for_a_step(self.spec), []
            ) as machine:
                status = await supervised.carry_out(machine, command, sink)
                await machine.leave_as(layer)
            return status

        return await layers.extended(files, "run", key, lambda layer: run(partial(carry_out, layer)))

    @asynccontextmanager
    async def reading(self, files: host.Stack) -> AsyncIterator[Reader]:
        users = (await program.find()).users
        async with layers.staged(files) as overlays, launcher.mounted(overlays.stage) as root:
            yield FolderReader(root, lambda entry: users.inside(entry.status) if entry.status else (0, 0))


def _registries_in(layer: Path) -> list[str]:
    root = os.open(layer / host.ROOT, os.O_RDONLY)
    try:
        image = FolderReader(root)
        paths = (path for pattern in (*APT_SOURCES, "/etc/apk/repositories") for path in image.matches(pattern))
        return [url for path in paths for url in urls_in(image.text(path))]
    finally:
        os.close(root)


def _python() -> list[str]:
    return [os.path.realpath(f"{folder}/python3") for folder in ("/usr/local/bin", "/usr/bin")]


@lru_cache
def _has_tools() -> bool:
    programs = all(os.path.exists(f"/usr/bin/{name}") for name in ("python3", "curl", "git"))
    return programs and bool(glob("/usr/lib*/python3*/ensurepip/__init__.py"))


async def _extend(
    stack: host.Stack, recipe: recipes.Recipe, basis: object, kind: type[BwrapMachine] = BwrapMachine
) -> host.Stack:
    async def build(layer: Path) -> None:
        async with _with_inputs(stack, recipe.spec, kind) as machine:
            (layer / "packages").write_text(await recipe.build(machine))
            await machine.leave_as(layer)

    return stack.plus(await cache.layer(f"{recipe.kind}-{cache.digest(recipe.key, basis)}", build, recipe.announce))


@asynccontextmanager
async def _with_inputs(stack: host.Stack, spec: Spec, kind: type[BwrapMachine]) -> AsyncIterator[BwrapMachine]:
    large = [original for original in spec.originals if original.is_large and not spec.other_user]
    async with AsyncExitStack() as running:
        try:
            machine = await running.enter_async_context(kind.started(stack, spec, large))
        except SandboxError:
            if not large:
                raise
            spec.on_event(Notice("The inputs are being copied, as their file system cannot be mounted in a sandbox."))
            machine = await running.enter_async_context(kind.started(stack, spec, []))
        yield machine
