"""Chooses one token from a model's scores."""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True, slots=True)
class Sampling:
    """How tokens are drawn. A temperature of 0 takes the likeliest."""

    temperature: float
    seed: int
    top_k: int = 0
    top_p: float = 1.0
    presence_penalty: float = 0
    frequency_penalty: float = 0
    start: int = 0  # Of the reply among the tokens. The penalties are for its own alone.

    def penalised(self, logits: torch.Tensor, ids: Sequence[int]) -> torch.Tensor:
        if not (self.presence_penalty or self.frequency_penalty):
            return logits
        counts = Counter(ids[self.start :])
        penalties = [self.presence_penalty + self.frequency_penalty * count for count in counts.values()]
        logits = logits.float().clone()
        logits[list(counts)] -= logits.new_tensor(penalties)
        return logits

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
                scores[order[1:][chances.cumsum(-1)[:-1] >= self.top_p]] = -torch.inf
            generator = torch.Generator(scores.device).manual_seed(zlib.crc32(f"{self.seed} {position}".encode()))
            noise = torch.rand(scores.shape, generator=generator, device=scores.device)
            scores -= noise.clamp_min_(1e-20).log_().neg_().log_()
        token = int(scores.argmax())
        return token, float(logprobs[token])
