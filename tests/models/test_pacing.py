import asyncio

from sandloop.core.events import Notice
from sandloop.core.messages import Reply
from sandloop.core.model import Request, complete
from sandloop.evals.executors.budget import Budget
from sandloop.evals.executors.local import _OneRunsModel
from sandloop.models.pacing import Paced


class Crowded:
    """Takes `room` requests at once. Others are told of the rate limit once, and then wait."""

    def __init__(self, room):
        self.room, self.inside, self.refused = room, 0, 0

    async def stream(self, request):
        if self.inside >= self.room:
            self.refused += 1
            yield Notice("rate limit", "rate_limit")
        while self.inside >= self.room:
            await asyncio.sleep(0)
        self.inside += 1
        try:
            for _ in range(5):
                await asyncio.sleep(0)
        finally:
            self.inside -= 1
        yield Reply("hi")


async def ask(model, times):
    await asyncio.gather(*(complete(model, Request([])) for _ in range(times)))


async def test_concurrency_falls_under_a_rate_limit_and_comes_back():
    provider = Crowded(room=4)
    paced = Paced(provider, 32)
    await ask(paced, 1000)
    assert paced.limit <= 8
    assert provider.refused < 250  # Unpaced, nearly all 1,000 are.
    provider.room = 100
    await ask(paced, 1000)
    assert paced.limit == 32


async def test_cancelled_requests_give_their_places_back():
    provider = Crowded(room=0)
    paced = Paced(provider, 2)
    tasks = [asyncio.create_task(ask(paced, 1)) for _ in range(6)]
    for _ in range(10):
        await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    provider.room = 2
    await ask(paced, 100)
    assert paced.limit == 2


async def test_a_companion_does_not_queue_behind_the_reply_that_it_judges():
    share = _OneRunsModel(Paced(Crowded(room=2), 1), Budget())
    verdicts = [await complete(share, Request([])) async for _ in share.stream(Request([]))]
    assert verdicts == [Reply("hi")]
