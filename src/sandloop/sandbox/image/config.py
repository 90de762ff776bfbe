"""What an image says of the processes that run in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LISTS = ("Entrypoint", "Shell", "Cmd")


def is_root(user: str | int) -> bool:
    return set(str(user).split(":")) <= {"", "0", "root"}


@dataclass(frozen=True, slots=True)
class Config:
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = ""
    user: str = ""
    entrypoint: tuple[str, ...] = ()
    shell: tuple[str, ...] = ("/bin/sh", "-c")
    command: tuple[str, ...] = ()  # Never run. It only says that the entrypoint takes one.

    @property
    def runs_as_root(self) -> bool:
        return is_root(self.user)

    @classmethod
    def from_oci(cls, config: Any) -> Self:
        """From the `config` of an image's JSON. Raises `ValueError` if it is of another shape."""
        try:
            pairs = (entry.partition("=") for entry in config.get("Env") or ())
            entrypoint, shell, command = (tuple(map(str, config.get(name) or ())) for name in _LISTS)
            workdir, user = (str(config.get(name) or "") for name in ("WorkingDir", "User"))
            env = {name: value for name, _, value in pairs}
            return cls(env, workdir, user, entrypoint, shell or cls().shell, command)
        except (AttributeError, TypeError) as error:
            raise ValueError(f"its configuration is malformed ({error})") from None

    def as_oci(self) -> dict[str, Any]:
        lists = dict(zip(_LISTS, map(list, (self.entrypoint, self.shell, self.command)), strict=True))
        env = [f"{name}={value}" for name, value in self.env.items()]
        return {"Env": env, "WorkingDir": self.workdir, "User": self.user, **lists}
