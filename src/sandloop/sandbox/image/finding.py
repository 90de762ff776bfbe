"""From what `--image` names to the files that a sandbox starts with."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Generic

from sandloop.core.errors import UsageError
from sandloop.core.events import Notice
from sandloop.sandbox.image import oci, runtime
from sandloop.sandbox.image.cache import digest, stamps
from sandloop.sandbox.image.config import Config
from sandloop.sandbox.image.saved import WHOLE, Base, Saved
from sandloop.sandbox.image.sources import HOST, Reference, Source, stand_ins
from sandloop.sandbox.image.store import Built, Files, Store

_DEEPEST = 8  # Images that stand on each other through `--base-image` and saved folders.


class Finder(Generic[Files]):
    def __init__(self, store: Store[Files], base_image: tuple[str, ...], depth: int = 0) -> None:
        if depth > _DEEPEST:
            raise UsageError("these images stand on each other without end; check --base-image")
        self._store, self._base_image, self._depth = store, base_image, depth
        self._stand_ins = stand_ins(base_image)
        self.rests_on_a_folder = False  # Or on the host. Either can change in ways that do not matter.

    async def start(self, source: Source) -> tuple[Built[Files], Built[Files], Base | None]:
        """What a sandbox starts from; and what a saved one would stand on, both as files and as it is noted."""
        if source.kind == "saved":
            return await self._saved(Saved.read(Path(source.where)))
        built = await self.find(source)
        if source.kind == "host":
            built = replace(built, config=Config())
        elif source.kind != "dockerfile" and not self._store.spec.settings.terms:
            # Only the files and the variables, as a container's image has always given.
            ours = runtime.own_names(self._store.spec)
            env = {name: value for name, value in built.config.env.items() if name not in ours}
            env |= {"PATH": f"{runtime.VENV}/bin:{env['PATH']}"} if "PATH" in env else {}
            built = replace(built, config=Config(env))
        named = (entry.partition("=")[0] for entry in self._base_image)
        absolute = tuple(f"{name}={self._stand_ins[Reference.of(name.strip())].where or HOST}" for name in named)
        return built, built, Base(source.where or None, absolute, built.identity, self._store.made(built.files))

    async def find(self, source: Source) -> Built[Files]:
        store = self._store
        if source.kind == "name":
            source = self._stand_ins.get(Reference.of(source.where), source)
        self.rests_on_a_folder |= source.kind in ("host", "folder")
        if built := await store.own(source):
            return built
        if source.kind == "saved":
            return (await self._saved(Saved.read(Path(source.where))))[0]
        if source.kind == "dockerfile":
            from sandloop.sandbox.image.dockerfile.build import build

            deeper = Finder(store, self._base_image, self._depth + 1)
            built = await build(Path(source.where), store, lambda name: deeper.find(Source("name", name)))
            self.rests_on_a_folder |= deeper.rests_on_a_folder
            return built
        if source.kind == "archive":
            path = Path(source.where)
            key = digest(stamps([path, path / "index.json"]))
            return await store.unpacked(source.where, key, partial(oci.read_archive, path))

        def pull(*arguments: Any) -> oci.Packed:
            from sandloop.sandbox.image import registry

            return registry.pull(source.where, store.progress, *arguments)

        return await store.unpacked(source.where, digest(Reference.of(source.where)), pull)

    async def _saved(self, saved: Saved) -> tuple[Built[Files], Built[Files], Base | None]:
        if not (base := saved.base):
            whole, below, noted = await self.start(Source("archive", str(saved.folder / WHOLE)))
            return replace(whole, config=saved.config), below, noted
        try:
            deeper = Finder(self._store, (*base.base_image, *self._base_image), self._depth + 1)
            source = Source("host") if base.image is None else Source.of(base.image, "the image")
            below = await deeper.find(source)
        except UsageError as error:
            raise UsageError(f"{saved.folder} stands on {base}, and {error}") from None
        self.rests_on_a_folder |= deeper.rests_on_a_folder
        if below.identity != base.identity:
            copied = ", or a file that it copies" * (source.kind == "dockerfile")
            changed = f"What {saved.folder} stands on has changed since it was saved: {base}{copied}"
            if not (deeper.rests_on_a_folder or saved.folder == self._store.spec.settings.kept):
                raise UsageError(f"{changed}; put that back as it was, or prepare and save the sandbox again")
            self._warn(changed)
        elif self._store.made(below.files) != base.made:
            self._warn(f"What {saved.folder} stands on has been built anew, so its packages may differ: {base}")
        files = await self._store.with_saved(below.files, saved)
        return Built(files, digest(base.identity, saved.layers), saved.config), below, base

    def _warn(self, text: str) -> None:
        self._store.spec.on_event(Notice(f"{text}. If the sandbox misbehaves, prepare it again.", "warning"))
