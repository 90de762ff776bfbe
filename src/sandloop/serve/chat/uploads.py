"""The files that clients have uploaded. A conversation keeps its own copy of one that it attaches."""

import asyncio
import secrets
import shutil
from typing import BinaryIO

from sandloop.sandbox.image.cache import Scratch
from sandloop.serve.chat.asking import RefusalError, Stored

MOST_BYTES = 512 * 2**20  # Of one.
ROOM = 4 * 2**30  # For all. The oldest make room.
MOST_UPLOADS = 100_000


class Uploads:
    """They last until the server stops."""

    def __init__(self) -> None:
        self._scratch: Scratch | None = None
        self._files: dict[str, tuple[Stored, int]] = {}
        self._bytes = 0

    def get(self, file_id: str) -> Stored | None:
        return self._files[file_id][0] if file_id in self._files else None

    async def add(self, name: str, purpose: str, source: BinaryIO) -> str:
        file_id = f"file-{secrets.token_hex(24)}"
        self._scratch = self._scratch or Scratch("uploads")
        path = self._scratch.path / file_id

        def save() -> int:
            path.touch(0o600)
            with path.open("wb") as file:
                shutil.copyfileobj(source, file)
                return file.tell()

        try:
            size = await asyncio.to_thread(save)
        except OSError as error:
            path.unlink(missing_ok=True)
            raise RefusalError(500, f"the server could not store the upload: {error.strerror}") from error
        self._files[file_id] = Stored(name, path, purpose), size
        self._bytes += size
        while self._bytes > ROOM or len(self._files) > MOST_UPLOADS:
            self.remove(next(iter(self._files)))
        return file_id

    def remove(self, file_id: str) -> None:
        file, size = self._files.pop(file_id)
        self._bytes -= size
        file.path.unlink(missing_ok=True)

    async def aclose(self) -> None:
        if self._scratch:
            await self._scratch.discard()
