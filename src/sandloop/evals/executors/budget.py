"""`--budget`: what a whole evaluation has cost, reply by reply."""

from dataclasses import dataclass

from sandloop.core.errors import ProviderError
from sandloop.core.messages import Usage


class BudgetError(ProviderError):
    """A run was not finished, since the budget is spent. It is made again on resuming."""


@dataclass(slots=True)
class Budget:
    limit: float | None = None  # Dollars.
    spent: float = 0
    _unsettled: float = 0

    @property
    def is_spent(self) -> bool:
        return self.limit is not None and self.spent >= self.limit

    def add(self, cost: float) -> None:
        self.spent += cost
        self._unsettled += cost

    def settle(self, total: float) -> float:
        """On a node: take the total that the evaluator knows of, and give what that lacks."""
        lacking, self._unsettled = self._unsettled, 0
        self.spent = total + lacking
        return lacking


def cost_of(*usages: Usage | None) -> float:
    return sum(usage.cost or 0 for usage in usages if usage)
