"""A sandloop sandbox as one of Harbor's environments."""

import errno
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.models.task.config import NetworkMode, NetworkPolicy

from sandloop.agent.prompts import MACHINE
from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Event, Notice
from sandloop.core.settings import Terms
from sandloop.runs.options.settings import sandbox_settings_from
from sandloop.sandbox import open_sandbox
from sandloop.sandbox.box import Box
from sandloop.store.writing import write_atomically
from sandloop.tasks.harbor.folder import has_services, tagged
from sandloop.tasks.harbor.trial import make_folders

_OPTIONS = ("sandbox", "network", "allow", "base_image", "memory", "disk", "setup")
_LISTS = ("allow", "base_image")
_A_DAY = 86_400  # Seconds for a command that has no limit of its own. Harbor has one for each phase.


class Environment(BaseEnvironment):
    """`--ek` takes the options `sandbox`, `network`, `allow`, `base_image`, `memory`, `disk` and `setup`."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        options = {name: named.pop(name) for name in _OPTIONS if name in named}
        options |= {name: options[name].split(",") for name in _LISTS if isinstance(options.get(name), str)}
        self._given = sandbox_settings_from(**options)
        self._stack = AsyncExitStack()
        self._open: Box | None = None
        super().__init__(*arguments, **named)

    @staticmethod
    def type() -> str:
        return "sandloop"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        lists = {name: True for name in EnvironmentCapabilities.model_fields if name.startswith("network_allowlist")}
        return EnvironmentCapabilities(disable_internet=True, dynamic_network_policy=True, **lists)

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        if has_services(self.environment_dir):
            raise UsageError(f"{self.environment_name} needs docker-compose.yaml; use Harbor's docker environment")
        if not (self.task_env_config.docker_image or self._dockerfile.is_file()):
            raise UsageError(f"{self._dockerfile} is missing; add it, or name a docker_image under [environment]")

    @property
    def _dockerfile(self) -> Path:
        return Path(self.environment_dir, "Dockerfile").absolute()

    @property
    def _box(self) -> Box:
        if self._open is None:
            raise SandboxError("this environment has not been started")
        return self._open

    async def start(self, force_build: bool) -> None:
        config = self.task_env_config
        name = "" if force_build and self._dockerfile.is_file() else tagged(config.docker_image or "")
        memory, disk = (size and size << 20 for size in (self._effective_memory_mb, config.storage_mb))
        terms = Terms(name, config.workdir or "", "", memory, disk, self._effective_cpus, _hosts(self.network_policy))
        settings = replace(
            self._given,
            image=None if name else str(self._dockerfile),
            env=tuple(f"{name}={value}" for name, value in self._startup_env().items()),
            folders=MACHINE.folders,
            terms=terms,
        )
        self._open = await self._stack.enter_async_context(open_sandbox(settings, self._log))
        await make_folders(self._open)
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        self._open = None
        await self._stack.aclose()

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        self._box.reach_only(_hosts(network_policy))

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        env, user = self._merge_env(env), self._resolve_user(user)
        done = await self._box.exec(["bash", "-c", command], cwd=cwd, env=env, timeout=timeout_sec or _A_DAY, user=user)
        if done.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec or _A_DAY} seconds")
        stdout, stderr = (data.decode(errors="replace") or None for data in (done.stdout, done.stderr))
        return ExecResult(stdout=stdout, stderr=stderr, return_code=done.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._box.upload(Path(source_path), target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._box.upload(Path(source_dir), target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        data = await self._box.read(source_path, user="root")
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(target_path), data)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """Its regular files. A link would lead somewhere else on the host."""
        found = await self._box.exec(["realpath", "-e", "--", f"{source_dir}/."], user="root")
        if found.exit_code:
            raise FileNotFoundError(errno.ENOENT, "No such folder in the sandbox", source_dir)
        await self._box.export(found.stdout.decode(errors="surrogateescape").removesuffix("\n"), Path(target_dir))

    def _log(self, event: Event) -> None:
        if isinstance(event, Notice):
            (self.logger.warning if event.kind == "warning" else self.logger.debug)(event.text)


def _hosts(policy: NetworkPolicy) -> tuple[str, ...] | None:
    return None if policy.network_mode == NetworkMode.PUBLIC else tuple(policy.allowed_hosts)
