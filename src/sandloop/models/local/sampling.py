"""Chooses one token from a model's scores."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass

import torch


@dataclass(frozen=True, slots=True)
class Sampling:
    """How tokens are drawn. A temperature of 0 takes the likeliest."""

    temperature: float
    seed: int
    top_k: int = 0
    top_p: float = 1.0

    def choose(self, logits: torch.Tensor, position: int, ruled_out: Collection[int] = ()) -> tuple[int, float]:
        """A token, and its log-probability at this temperature before any token is excluded.

        The noise depends on the seed and the position alone. So a reply does not depend on its batch, and a reply
        that goes back to rule a token out draws fairly from the others (the Gumbel-max method).
        """
        logprobs = torch.log_softmax(logits.float() / (self.temperature or 1.0), dim=-1)
        scores = logprobs.clone()
        scores[list(ruled_out)] = -torch.inf
        if self.temperature:
            if self.top_k:
                scores[scores < scores.topk(min(self.top_k, len(scores))).values[-1]] = -torch.inf
            if self.top_p < 1:
                chances, order = scores.softmax(-1).sort(descending=True)
                scores[order[chances.cumsum(-1) - chances >= self.top_p]] = -torch.inf
            generator = torch.Generator(scores.device).manual_seed(zlib.crc32(f"{self.seed} {position}".encode()))
            noise = torch.rand(scores.shape, generator=generator, device=scores.device)
            scores -= noise.clamp_min_(1e-20).log_().neg_().log_()
        token = int(scores.argmax())
        return token, float(logprobs[token])
