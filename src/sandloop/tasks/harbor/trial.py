"""The steps of Harbor's trial, in one of our sandboxes: getting ready, the reference solution, and the tests."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace

from sandloop.core.errors import SandboxError
from sandloop.core.events import Notice
from sandloop.core.sandbox import Executed
from sandloop.core.settings import SandboxSettings
from sandloop.core.text.wording import listing
from sandloop.sandbox.box import Box
from sandloop.sandbox.spec import variables_of
from sandloop.store.verdict import OUTPUT, OUTPUT_BYTES, Verdict
from sandloop.tasks.harbor.config import HealthCheck, filled
from sandloop.tasks.harbor.folder import DOCKERFILE, ENVIRONMENT, SOLUTION, SOLVE, TEST, TESTS, HarborTask

LOGS = "/logs/verifier"
_MAKE_LOGS = "mkdir -p /logs/{agent,verifier,artifacts} && chmod 777 /logs/{agent,verifier,artifacts}"
_REWARD_BYTES = 2**16
_SOLUTION_SECONDS = 86_400  # Where the task gives its agent no limit.


class Trial:
    """One episode's."""

    def __init__(self, task: HarborTask, given: SandboxSettings) -> None:
        self.task, self._config = task, task.config
        self._variables = variables_of(given)
        self._image_has_tests = False

    def at_the_start(self, settings: SandboxSettings) -> SandboxSettings:
        """The agent may have a network of its own, which an ENTRYPOINT does not."""
        assert settings.terms
        return replace(settings, terms=replace(settings.terms, hosts=self._config.hosts))

    async def get_ready(self, box: Box) -> None:
        """In a sandbox that has just started from the task's image."""
        environment = self._config.environment
        self._image_has_tests = await make_folders(box)
        if not self.task.has(DOCKERFILE) and (self.task.folder / ENVIRONMENT).is_dir():
            await box.upload(self.task.folder / ENVIRONMENT, box.spec.start_dir)
        if environment.healthcheck:
            await _wait_for_health(box, environment.healthcheck)
        box.reach_only(self._config.agent.hosts(self._config.hosts))

    async def solve(self, box: Box) -> tuple[str, Executed]:
        """Run the reference solution, and give its command too."""
        if not self.task.has(SOLVE):
            raise SandboxError(f"the task has no {SOLVE}")
        await box.upload(self.task.folder / SOLUTION, f"/{SOLUTION}", runnable=True)
        variables = filled(self._config.solution.env, self._variables)
        seconds = self._config.agent.timeout_sec or _SOLUTION_SECONDS
        return f"/{SOLVE}", await _logged(box, f"/{SOLVE}", "/logs/agent/oracle.txt", variables, seconds, None)

    async def verify(self, box: Box) -> Verdict:
        """The tests come only now, and whatever lay in the reward's place goes first."""
        verifier = self._config.verifier
        # Unless the image has files of its own there, all under /tests is the model's, such as a conftest.py.
        planted = "" if self._image_has_tests else f"/{TESTS}"
        stale = f"{planted} {LOGS}/{{reward.txt,reward.json,test-stdout.txt}}"
        await _as_root(box, f"rm -f {LOGS} 2>&-; rm -rf {stale} && {_MAKE_LOGS}")
        await box.upload(self.task.folder / TESTS, f"/{TESTS}", runnable=True)
        box.reach_only(verifier.hosts(self._config.hosts))
        await box.news()
        variables, user = filled(verifier.env, self._variables), verifier.user or box.spec.image.user or "root"
        done = await _logged(box, f"/{TEST}", f"{LOGS}/test-stdout.txt", variables, verifier.timeout_sec, user)
        await box.news()
        notes = done.stderr.decode(errors="replace")
        output = done.stdout.decode(errors="replace") + notes
        try:
            if done.timed_out:
                raise ValueError(f"the tests ran for over {verifier.timeout_sec:g} s (verifier.timeout_sec)")
            rewards = await _rewards(box)
            verdict = Verdict(score_of(rewards), None, rewards, output)
        except ValueError as error:
            verdict = Verdict(None, str(error), {}, output)
        if len(verdict.rewards) > 1 and "reward" not in verdict.rewards:
            names = listing(list(verdict.rewards))
            box.spec.on_event(
                Notice(f"A task's tests name no 'reward', so its score is the mean of {names}", "warning")
            )
        for note in notes.splitlines() if verdict.score != 1 else ():
            cause = note.removeprefix("[sandbox: ").removesuffix("]")
            box.spec.on_event(Notice(f"A task's tests did not pass, perhaps because {cause}", "warning"))
        return verdict


async def make_folders(box: Box) -> bool:
    """Those for the logs, and the working folder. Says whether the image has a folder of the tests' name."""
    script = f'{_MAKE_LOGS} && mkdir -p -- "$1" || exit; [[ -e /{TESTS} ]] && echo yes; true'
    return bool(await _as_root(box, script, box.spec.start_dir))


def score_of(rewards: dict[str, float]) -> float:
    """The one named `reward`, or else their mean."""
    counted = {"reward": rewards["reward"]} if "reward" in rewards else rewards
    for name, value in counted.items():
        if not 0 <= value <= 1:
            raise ValueError(f"the tests gave {value:g} as {name[:40]!r}; have them give a 'reward' from 0 to 1")
    return sum(counted.values()) / len(counted)


async def _rewards(box: Box) -> dict[str, float]:
    """Raises `ValueError` if the tests have left none that can be read."""
    for name in ("reward.json", "reward.txt"):
        with suppress(FileNotFoundError):
            try:
                return read_rewards(name, await box.read(f"{LOGS}/{name}", limit=_REWARD_BYTES, user="root"))
            except (IsADirectoryError, PermissionError) as error:
                raise ValueError(f"{LOGS}/{name} cannot be read ({error.strerror})") from None
    raise ValueError(f"the tests wrote no reward.txt or reward.json in {LOGS}; the run's {OUTPUT} has their output")


def read_rewards(name: str, data: bytes) -> dict[str, float]:
    text, is_json = data.decode("utf-8-sig", errors="replace").strip(), name.endswith(".json")
    with suppress(ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        rewards = {key: float(value) for key, value in (json.loads(text) if is_json else {"reward": text}).items()}
        if rewards and all(abs(value) < float("inf") for value in rewards.values()):
            return rewards
    raise ValueError(f"{LOGS}/{name} holds {text[:60]!r}, and not {'names with numbers' if is_json else 'a number'}")


async def _logged(
    box: Box, script: str, log: str, variables: dict[str, str], seconds: float, user: str | None
) -> Executed:
    """Through a file, so that a service which the script starts can go on writing after it."""
    done = await box.exec(["bash", "-c", f"({script}) >{log} 2>&1"], env=variables, timeout=seconds, user=user)
    tail = await box.exec(["tail", "-c", str(OUTPUT_BYTES), log], cwd="/", user="root")
    return Executed(tail.stdout, done.stderr, done.exit_code, done.timed_out)


async def _as_root(box: Box, script: str, *arguments: str) -> bytes:
    done = await box.exec(["bash", "-c", script, "bash", *arguments], cwd="/", user="root")
    if done.exit_code:
        raise SandboxError(f"the task's folders could not be made: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


async def _wait_for_health(box: Box, check: HealthCheck) -> None:
    began, failures = time.monotonic(), 0
    while True:
        is_early = time.monotonic() - began < check.start_period_sec
        argv, user = ["bash", "-c", f"exec 2>&1\n{check.command}"], box.spec.image.user or "root"
        if not (done := await box.exec(argv, timeout=check.timeout_sec, user=user)).exit_code:
            return
        if (failures := failures + (not is_early)) >= max(check.retries, 1):
            said = done.stdout[-300:].decode(errors="replace").strip()
            raise SandboxError(f"the task's health check failed with status {done.exit_code}: {said or check.command}")
        await asyncio.sleep(check.start_interval_sec if is_early else check.interval_sec)
