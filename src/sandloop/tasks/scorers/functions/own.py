"""Makes a scorer of a function: of the answer and the ground truth, or of a whole episode. Either may be async."""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sandloop.core.concurrency.blocking import call_either, is_async, wait_for
from sandloop.core.errors import UsageError
from sandloop.sandbox.blocking import BlockingSandbox
from sandloop.store.code import load_module
from sandloop.tasks.scorers.functions.identity import code_of, neighbours_of, values_of
from sandloop.tasks.scorers.functions.pool import Pool, ScoringError
from sandloop.tasks.scorers.functions.worker import fitting, takes_an_episode
from sandloop.tasks.scorers.scorer import Grade, Scorer
from sandloop.tasks.task import Episode, Task

CPU_SECONDS = 60  # For one answer, in a function of a file.


def function_scorer(function: Callable[..., Any]) -> Scorer:
    name = _name_of(function)
    known: dict[str, Any] = {"version": code_of(function), "values": values_of(function)}
    if takes_an_episode(function):
        return Scorer(name, needs_the_sandbox, of_episode=function, **known)

    async def score(answer: str, task: Task) -> float:
        columns = task.columns
        truth = columns.pop("ground_truth")
        return await _called(function, answer, truth, **fitting(function, columns))

    return Scorer(name, lambda answer, task: wait_for(score(answer, task)), score_async=score, **known)


def file_scorer(file: Path, function: str) -> Scorer:
    """One of texts runs in processes of its own. One of episodes runs here, where the sandbox is."""
    try:
        version = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    except OSError as error:
        raise UsageError(f"cannot read the scorer {file}: {error.strerror}") from None
    name, pool = f"{file.name}:{function}", Pool(file, function, CPU_SECONDS)
    try:
        of_episodes = pool.call()
    except ScoringError as error:
        pool.close()
        raise UsageError(f"cannot load the scorer: {error}; mend it, or name another with --scorer") from None
    known: dict[str, Any] = {"version": version, "values": neighbours_of(file)}
    if of_episodes:
        pool.close()
        return Scorer(name, needs_the_sandbox, of_episode=getattr(load_module(file), function), **known)

    def score(answer: str, task: Task) -> float:
        columns = task.columns
        return _as_score(name, pool.call(answer, columns.pop("ground_truth"), **columns))

    return Scorer(name, score, close=pool.close, **known)


async def grade_episode(function: Callable[..., Any], episode: Episode) -> Grade:
    """A plain function runs in a thread, with a sandbox that blocks."""
    blocking = BlockingSandbox(episode.box, asyncio.get_running_loop())
    given = episode if is_async(function) else Episode(episode.task, episode.result, blocking)
    try:
        return Grade(await _called(function, given))
    except ScoringError as error:
        return Grade(None, str(error))


async def _called(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> float:
    try:
        value = await call_either(function, *arguments, **named)
    except Exception as error:
        raise ScoringError(f"{_name_of(function)} raised {type(error).__name__}: {error}") from error
    return _as_score(_name_of(function), value)


def _name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _as_score(name: str, value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not 0 <= value <= 1:
        raise ScoringError(f"{name} returned {value}, and a score is a number from 0 to 1")
    return float(value)


def needs_the_sandbox(answer: str, task: Task) -> float:
    raise ScoringError("this scorer takes an episode, and has only an answer")
