"""Spreads runs over a Ray cluster. What a run needs goes with it and its folder comes back, so no disk is shared."""

import asyncio
import contextlib
import inspect
import io
import logging
import os
import secrets
import site
import socket
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from sandloop.core.errors import SandboxError, SandloopError, UsageError
from sandloop.core.events import Event, Listener, Notice
from sandloop.evals.executors.budget import Budget
from sandloop.evals.executors.local import open_local
from sandloop.evals.settings import JOBS
from sandloop.models.names import key_variables, split_name
from sandloop.runs.options.settings import RunSettings
from sandloop.sandbox import input_files
from sandloop.tasks.job import Job
from sandloop.tasks.scorers.functions.identity import is_installed
from sandloop.tasks.scorers.scorer import Grade
from sandloop.tasks.taskset import Runs

_TRIES = 4  # Nodes that may be lost under one run.
_PATIENCE = 120  # Seconds to wait for a node when none is left.
_TOKEN = secrets.token_hex(32)  # For heads that we start. Ray keeps the first token that a process reads.
_SETTLE_EVERY = 1  # Seconds between a run's reports of what its node has spent.
_LOOK_EVERY = 2  # Seconds between looks for nodes that have joined.


class _Worker:
    """The actor on each node: one model and one pace for all the runs there."""

    async def start(
        self, settings: Runs, jobs: int, inputs: bytes, variables: dict[str, str], limit: float | None
    ) -> Any:
        os.environ.update(variables)
        self._stack = contextlib.AsyncExitStack()
        self._scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="sandloop-node-")))
        _unpack(inputs, self._scratch)
        here = tuple(sorted((self._scratch / "inputs").glob("*")))
        moved = {
            mode: replace(
                each, sandbox=replace(each.sandbox, inputs=here), policy=each.policy and self._scratch / "policy"
            )
            for mode, each in settings.items()
        }
        self._warnings: list[Notice] = []
        self._executor = await self._stack.enter_async_context(open_local(moved, jobs, Budget(limit), self._listen))
        return self._executor.fingerprint, self._executor.greedy

    def _listen(self, event: Event) -> None:
        if isinstance(event, Notice) and event.kind == "warning":
            self._warnings.append(event)

    async def settle(self, spent: float) -> tuple[float, list[Notice]]:
        """What has been spent here since the last call, and the warnings."""
        warnings, self._warnings = self._warnings, []
        return self._executor.budget.settle(spent), warnings

    async def has_task(self, digest: str) -> bool:
        return (self._scratch / digest).exists()

    async def take_task(self, digest: str, packed: bytes) -> None:
        if not await self.has_task(digest):  # Nothing here waits, so no run sees half of it.
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
                archive.extractall(self._scratch / digest, filter=_with_its_mode)

    async def run(self, job: Job, spent: float) -> tuple[bytes, Grade | None]:
        budget = self._executor.budget
        budget.spent = max(budget.spent, spent)
        if job.harbor:
            job = replace(job, harbor=replace(job.harbor, folder=self._scratch / job.harbor.digest))
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            grade = await self._executor.run(job, Path(folder))
            return _pack((str(path.relative_to(folder)), path) for path in Path(folder).rglob("*")), grade

    async def stop(self) -> None:
        await self._stack.aclose()


def _with_its_mode(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """A build sees the modes and the links of a task's files, so they must be the same on each node."""
    return tarfile.tar_filter(member, folder).replace(mode=member.mode & 0o1777)


def _pack(files: Iterable[tuple[str, Path]], *, follow_links: bool = True) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=follow_links) as archive:
        for name, path in files:
            archive.add(path, name, recursive=False)
    return packed.getvalue()


def _unpack(packed: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")


class RayExecutor:
    """Gives each run to the node with the fewest, and to another if that node is lost."""

    def __init__(self, settings: Runs, jobs: int | None, budget: Budget, on_event: Listener) -> None:
        import ray

        self._ray: Any = ray
        self._budget, self._on_event = budget, on_event
        self.jobs = jobs or JOBS * max(1, len(self._nodes()))
        self.fingerprint: str | None = None
        self.greedy = False
        any_mode = next(iter(settings.values()))
        self._wants_gpu = split_name(any_mode.model.model)[0] == "local"
        files = [(f"inputs/{name}", path) for name, path in input_files(any_mode.sandbox)]
        inputs = ray.put(_pack([*files, *([("policy", any_mode.policy)] if any_mode.policy else [])]))
        self._start_with = (settings, self.jobs, inputs, _variables(any_mode), budget.limit)
        self._actors: dict[str, Any] = {}
        self._load: Counter[str] = Counter()
        self._tries: Counter[str] = Counter()
        self._starting: dict[str, asyncio.Task[None]] = {}
        self._failure: SandloopError = SandboxError("the Ray cluster has no node with a CPU; add one, and resume")
        self._looked = self._last_alive = time.monotonic()

    @property
    def pace(self) -> int:
        return self.jobs

    async def start(self) -> None:
        self._look()
        await asyncio.gather(*self._starting.values())
        if not self._actors:
            raise self._failure

    async def run(self, job: Job, out: Path) -> Grade | None:
        if job.graded_by:
            self._send_whole(job.graded_by[0])
        for _ in range(_TRIES):
            node = await self._least_busy()
            actor = self._actors[node]
            self._load[node] += 1
            try:
                played = await self._run_on(actor, job)
                _unpack(played[0], out)
                return played[1]
            except self._ray.exceptions.RayTaskError as error:
                raise _as_ours(error) from None
            except self._ray.exceptions.RayError:
                # Only this process writes results, and the lost try can no longer deliver one: nothing is doubled.
                if self._actors.get(node) is actor:
                    self._ray.kill(self._actors.pop(node))
                    self._on_event(Notice(f"Lost the Ray node {node[:8]}; its runs start again elsewhere", "warning"))
            finally:
                self._load[node] -= 1
        raise SandboxError(f"{_TRIES} Ray nodes in turn were lost during this run")

    async def _run_on(self, actor: Any, job: Job) -> tuple[bytes, Grade | None]:
        if (task := job.harbor) and not await actor.has_task.remote(task.digest):
            await actor.take_task.remote(task.digest, await asyncio.to_thread(_pack, task.files(), follow_links=False))
        running = asyncio.ensure_future(actor.run.remote(job, self._budget.spent))
        try:
            while True:
                is_done, _ = await asyncio.wait([running], timeout=_SETTLE_EVERY if self._budget.limit else None)
                cost, warnings = await actor.settle.remote(self._budget.spent)
                self._budget.add(cost)
                for warning in warnings:
                    self._on_event(warning)
                if is_done:
                    played: tuple[bytes, Grade | None] = running.result()
                    return played
        finally:
            running.cancel()

    def _send_whole(self, scorer: Callable[..., Any]) -> None:
        """The nodes have no copy of the user's own files, so a scorer in one travels as code."""
        if (module := inspect.getmodule(scorer)) and not is_installed(module):
            self._ray.cloudpickle.register_pickle_by_value(module)

    async def close(self) -> None:
        for task in self._starting.values():
            task.cancel()
        stops = (asyncio.wait_for(actor.stop.remote(), 10) for actor in self._actors.values())
        await asyncio.gather(*stops, *self._starting.values(), return_exceptions=True)
        for actor in self._actors.values():
            self._ray.kill(actor)

    async def _least_busy(self) -> str:
        while True:
            if time.monotonic() - self._looked > _LOOK_EVERY:
                self._look()
            if self._actors or self._starting:
                self._last_alive = time.monotonic()
            if self._actors:
                return min(self._actors, key=self._load.__getitem__)
            if time.monotonic() - self._last_alive > _PATIENCE:
                raise self._failure
            await asyncio.sleep(0.5)

    def _nodes(self) -> list[dict[str, Any]]:
        return [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]

    def _look(self) -> None:
        self._looked = time.monotonic()
        for node in self._nodes():
            name = node["NodeID"]
            if name not in self._actors and name not in self._starting and self._tries[name] < _TRIES:
                self._tries[name] += 1
                self._starting[name] = asyncio.create_task(self._enlist(name, node["Resources"].get("GPU", 0)))

    async def _enlist(self, node: str, gpus: float) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        options = {
            "num_cpus": 0,  # Runs mostly wait for the model; -j bounds them.
            "num_gpus": min(gpus, 1) if self._wants_gpu else 0,
            "max_concurrency": 2 * self.jobs + 1,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
        }
        actor = self._ray.remote(_Worker).options(**options).remote()
        try:
            fingerprint, self.greedy = await actor.start.remote(*self._start_with)
            if self._actors and fingerprint != self.fingerprint:
                self._on_event(Notice(f"The sandbox has other packages on the Ray node {node[:8]}", "warning"))
            self.fingerprint = self.fingerprint or fingerprint
            self._actors[node] = actor
        except self._ray.exceptions.RayTaskError as error:
            self._failure, self._tries[node] = _as_ours(error), _TRIES
            self._on_event(Notice(f"Leaving out the Ray node {node[:8]}: {self._failure}", "warning"))
        except self._ray.exceptions.RayError as error:
            self._failure = SandboxError(
                f"no Ray node is left ({str(error).strip().splitlines()[-1]}); "
                "check that they run, with this version of sandloop installed"
            )
        finally:
            del self._starting[node]


def _as_ours(error: Any) -> SandloopError:
    return (
        error.cause if isinstance(error.cause, SandloopError) else SandboxError(f"a Ray node failed: {error.cause!r}")
    )


def _variables(settings: RunSettings) -> dict[str, str]:
    """What the nodes need of this environment: the model's key, and what --env passes in."""
    provider = split_name(settings.model.model)[0]
    names = [*([] if provider == "local" else key_variables(provider)), *settings.sandbox.env]
    return {name: os.environ[name] for name in names if name in os.environ}


@contextlib.contextmanager
def private_head() -> Iterator[dict[str, str]]:
    """The variables under which a Ray head stays on loopback and tells no one about itself.

    Even with usage reporting off, a head asks the clouds' metadata services where it is, unless its home folder
    holds a cluster's configuration. So it gets a home of its own.
    """
    with tempfile.TemporaryDirectory(prefix="sandloop-ray-") as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this is what keeps Linux to loopback too.
        }


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():  # A caller's own connection, left open.
        yield
        return
    with contextlib.ExitStack() as stack:
        home = {"HOME": str(Path.home())}
        options: dict[str, Any] = {}
        if address == "local":
            stack.enter_context(mock.patch.dict(os.environ, stack.enter_context(private_head())))
            options = {"include_dashboard": False, "runtime_env": {"env_vars": home}}
        import ray

        try:
            _knock(address)
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
        except Exception as error:  # Ray raises this very class when its start times out.
            if address == "local":
                raise SandboxError(f"Ray did not start: {error} Try again, or leave --ray out") from None
            raise UsageError(f"cannot join Ray at {address}: {error}; check it, or use --ray local") from None
        stack.callback(ray.shutdown)
        os.environ.update(home)
        yield


def _knock(address: str) -> None:
    """Fail at once where nothing listens. Ray would try for minutes."""
    if address not in ("local", "auto"):
        parts = urlsplit(address if "//" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()


@contextlib.asynccontextmanager
async def open_cluster(
    address: str, settings: Runs, jobs: int | None, budget: Budget, on_event: Listener
) -> AsyncIterator[RayExecutor]:
    """The cluster at an address, or one started here for `local`, with a model and a sandbox tried on each node."""
    if not find_spec("ray"):
        raise UsageError("--ray needs Ray; install sandloop's `ray` extra (in a clone: pip install '.[ray]')")
    with _connected(address):
        cluster = RayExecutor(settings, jobs, budget, on_event)
        try:
            await cluster.start()
            yield cluster
        finally:
            await cluster.close()
