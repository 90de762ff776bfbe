"""Generates on one thread for every caller: a request joins the running batch, and leaves it when it ends."""

import queue
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from sandloop.models.local.attention import quicken
from sandloop.models.local.batch import Batch
from sandloop.models.local.guessing import guess
from sandloop.models.local.prefixes import Layers, Prefixes
from sandloop.models.local.sampling import Sampling

MAX_BATCH = 64
CPU_BATCH_BYTES = 2 * 2**30  # Of keys and values. Where a GPU would raise an error, Linux kills the process.
PREFIX_BYTES = 2 * 2**30
READ_CHUNK = 512  # Tokens of a prompt between two looks at whether its caller has left.
_CORES = threading.Lock()


def turn_on(device: torch.device) -> AbstractContextManager[object]:
    """Networks take turns on a CPU, since each uses every core, and their threads would only wait for one another."""
    return _CORES if device.type == "cpu" else nullcontext()


@dataclass(eq=False, slots=True)
class Generation:
    """One sequence to extend. Both callbacks run on the engine's thread."""

    ids: list[int]
    sampling: Sampling
    on_token: Callable[[int, float], bool]  # Takes a token and its log-probability; says whether to go on.
    on_error: Callable[[Exception], None]
    ruled_out: frozenset[int] = frozenset()  # For the first token only.
    longest: int = 0  # That `ids` can grow to.
    reused: int = 0  # Tokens of the prompt that did not have to be read.
    ended: threading.Event = field(default_factory=threading.Event)


class Engine:
    """Runs a causal language model. Between steps, its cache covers all but the last token of every job."""

    def __init__(self, network: Any) -> None:
        self._network = network
        quicken(network)
        # Recurrent layers keep a state that can be neither cropped nor padded: such models take one job at a time.
        layers = DynamicCache(config=network.config).layers
        self._croppable = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
        self._prefixes = Prefixes(PREFIX_BYTES)
        self._waiting: queue.SimpleQueue[Generation | None] = queue.SimpleQueue()
        self._next: Generation | None = None
        self._jobs: list[Generation] = []
        self._cache: Any = None
        self._batch: Batch | None = None
        self._bytes_a_token = 0  # Known once a prompt has been read.
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="sandloop-engine", daemon=True)
        self._thread.start()

    def submit(self, job: Generation) -> None:
        self._waiting.put(job)

    def forget(self) -> None:
        """Drop the remembered prompts. Call it, with no job running, whenever the weights have changed."""
        self._prefixes.clear()

    def close(self) -> None:
        self._closed = True
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        with torch.no_grad():
            while not self._closed:
                arrived = self._arrivals()
                try:
                    if arrived or any(job.ended.is_set() for job in self._jobs):
                        self._regroup(arrived)
                    elif self._batch and len(self._jobs) == 1:
                        self._leap(self._jobs[0], self._batch)
                    elif self._jobs:
                        self._step()
                except Exception as error:  # Out of memory, most likely. Callers must hear of it, or wait for ever.
                    for job in {*self._jobs, *arrived}:
                        job.on_error(error)
                    self._jobs, self._cache, self._batch = [], None, None
                    self._prefixes.clear()

    def _arrivals(self) -> list[Generation]:
        """In the order of their coming. The first that does not fit waits, and all behind it."""
        arrived: list[Generation] = []
        while self._next or not self._waiting.empty() or not (self._jobs or arrived):
            self._next = self._next or self._waiting.get()
            if not self._next or not self._has_room([*self._jobs, *arrived, self._next]):
                break
            arrived.append(self._next)
            self._next = None
        return arrived

    def _has_room(self, jobs: list[Generation]) -> bool:
        if len(jobs) == 1 or not self._croppable or len(jobs) > MAX_BATCH:
            return len(jobs) == 1
        # Rows are padded alike, and all grow for as long as one does.
        tokens = max(len(job.ids) for job in jobs) + max(0, *(job.longest - len(job.ids) for job in jobs))
        return self._network.device.type != "cpu" or 0 < len(jobs) * tokens * self._bytes_a_token <= CPU_BATCH_BYTES

    def _regroup(self, arrived: list[Generation]) -> None:
        if not self._croppable:
            self._jobs, self._cache = arrived, self._read(arrived[0]) if arrived else None
            return
        for place, job in reversed(list(enumerate(self._jobs))):
            if self._batch and job.ended.is_set():
                self._prefixes.keep(job.ids[:-1], self._batch.take(place, len(job.ids) - 1))
                self._jobs[place] = self._jobs[-1]
                self._jobs.pop()
        if self._batch and self._jobs:
            self._batch.narrow(max(len(job.ids) for job in self._jobs) - 1)
        else:
            self._batch = self._cache = None
        for job in arrived:
            if (cache := self._read(job)) is not None:
                self._admit(job, [(layer.keys, layer.values) for layer in cache.layers])

    def _admit(self, job: Generation, row: Layers) -> None:
        self._prefixes.keep(job.ids[:-1], row)
        self._bytes_a_token = sum(2 * keys[:, :, :1].nbytes for keys, _ in row)
        if not job.ended.is_set():
            self._batch = self._batch or Batch(row)
            self._batch.add(row)
            self._cache = self._batch.cache
            self._jobs.append(job)

    def _read(self, job: Generation) -> Any:
        """Read a job's prompt and choose its first token. Gives the prompt's cache, or None if the caller left."""
        cache: Any = None
        if self._croppable:
            job.reused, layers = self._prefixes.find(job.ids[:-1])
            cache = DynamicCache(layers or None)
        for start in range(job.reused, len(job.ids), READ_CHUNK):
            if job.ended.is_set() or self._closed:
                return None
            logits, cache = self._forward([job.ids[start : start + READ_CHUNK]], cache)
        self._choose(job, logits[0, -1], job.ruled_out)
        return cache

    def _step(self) -> None:
        padding: dict[str, Any] = {}
        if len(self._jobs) > 1:
            lengths = torch.tensor([[len(job.ids)] for job in self._jobs], device=self._network.device)
            width = int(lengths.max())
            mask = torch.arange(width, device=lengths.device) >= width - lengths
            padding = {"attention_mask": mask, "position_ids": lengths - 1}
        logits, self._cache = self._forward([job.ids[-1:] for job in self._jobs], self._cache, **padding)
        for job, row in zip(self._jobs, logits[:, -1], strict=True):
            self._choose(job, row, frozenset())

    def _leap(self, job: Generation, batch: Batch) -> None:
        """A step for a job that is alone, which goes on for as long as the guesses are right."""
        guesses, before = guess(job.ids)[: max(0, job.longest - len(job.ids) - 1)], len(job.ids)
        logits, _ = self._forward([[job.ids[-1], *guesses]], batch.cache, kept=len(guesses) + 1)
        for row, guessed in zip(logits[0], [*guesses, None], strict=True):
            self._choose(job, row, frozenset())
            if job.ended.is_set() or job.ids[-1] != guessed:
                break
        batch.take_back(before + len(guesses) + 1 - len(job.ids))

    def _forward(self, ids: list[list[int]], cache: Any, kept: int = 1, **padding: Any) -> tuple[torch.Tensor, Any]:
        tokens = torch.tensor(ids, device=self._network.device)
        with turn_on(tokens.device):
            output = self._network(input_ids=tokens, cache=cache, use_cache=True, logits_to_keep=kept, **padding)
        return output.logits, output.cache

    def _choose(self, job: Generation, logits: torch.Tensor, ruled_out: frozenset[int]) -> None:
        token, logprob = job.sampling.choose(job.sampling.penalised(logits, job.ids), len(job.ids), ruled_out)
        job.ids.append(token)
        if job.ended.is_set() or not job.on_token(token, logprob):
            job.ended.set()
