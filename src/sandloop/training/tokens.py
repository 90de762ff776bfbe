"""A conversation as one sequence of tokens to train on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from sandloop.core.messages import Sample


@dataclass(frozen=True, slots=True)
class Tokens:
    """The first prompt, and all that followed it up to the end of the last reply."""

    prompt: list[int] = field(default_factory=list)
    completion: list[int] = field(default_factory=list)
    own: list[int] = field(default_factory=list)  # For each of the completion's: 1 if the model wrote it.
    logprobs: list[float] = field(default_factory=list)  # As sampled; 0 for the tokens of others.

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> Self:
        """Join a conversation's replies. Each one's prompt must extend the ids so far, as a local model's does."""
        joined = cls()
        for sample in samples:
            if not joined.prompt:
                joined.prompt.extend(sample.prompt_ids)
            known = (*joined.prompt, *joined.completion)
            if sample.prompt_ids[: len(known)] != known:
                raise ValueError("a reply's prompt does not extend the tokens before it")
            between = sample.prompt_ids[len(known) :]
            joined.completion.extend((*between, *sample.ids))
            joined.own.extend([0] * len(between) + [1] * len(sample.ids))
            joined.logprobs.extend([0.0] * len(between) + list(sample.logprobs))
        return joined


@dataclass(frozen=True, slots=True)
class Rollout:
    """An episode as the trainer needs it."""

    tokens: Tokens  # Empty if the model never replied, or the episode is left out.
    reward: float | None  # None after a failure that was not the model's.
    turns: int
    limited: bool = False  # By a limit, or by the length of the context.
    error: str | None = None
    cost: float = 0  # A judge's, in dollars.
