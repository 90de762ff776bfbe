"""The files that a server's client has attached. They have no originals, so the run folder keeps them whole."""

import asyncio
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import SaveError
from sandloop.sandbox.files.mirror import Mirror
from sandloop.sandbox.workspace import Workspace
from sandloop.store.served import ATTACHMENTS, attachments_in
from sandloop.store.writing import draft_of, share


class Attachments:
    """With all else that the model leaves beside the inputs."""

    def __init__(self, run: Path) -> None:
        self._run = run.absolute()
        self._folder = self._run / ATTACHMENTS

    async def keep(self, files: Mapping[str, bytes | Path], *, shared: bool) -> None:
        def write() -> None:
            for name, source in files.items():
                (target := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(source, Path):
                    (share if shared else shutil.copy)(source, target)
                else:
                    target.write_bytes(source)

        try:
            if files:
                await finish(asyncio.to_thread(write))
        except OSError as error:
            raise SaveError(f"the attachments could not be saved in {self._folder}: {error.strerror}") from error

    async def give(self, box: Workspace, only: Collection[str] | None) -> None:
        """`only` names the new ones, for a sandbox that has the others."""
        inputs = {given.name for given in box.spec.inputs}
        files = attachments_in(self._run) if only is None else {name: self._folder / name for name in only}
        if files := {name: path for name, path in files.items() if name.partition("/")[0] not in inputs}:
            await box.import_files(box.spec.folders.input_dir, files)
            await self._mirror(box).take_as_copied(files)

    async def collect(self, box: Workspace) -> None:
        await finish(self._mirror(box).update(verify=False))

    def _mirror(self, box: Workspace) -> Mirror:
        return box.mirror_of(box.spec.folders.input_dir, self._folder, draft_of(self._folder), beside_inputs=True)
