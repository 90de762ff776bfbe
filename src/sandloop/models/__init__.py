"""Language models behind the `Model` protocol. The libraries for each kind load on first use."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, ignore
from sandloop.core.model import Model
from sandloop.core.settings import Limits, ModelSettings
from sandloop.models.names import check_model, is_pydantic_ai_model, split_name
from sandloop.models.own import OwnModel
from sandloop.models.retry import Retrying
from sandloop.models.textcalls.calling import Calling

__all__ = ["check_budgeted", "check_model", "check_priced", "open_model"]


@asynccontextmanager
async def open_model(settings: ModelSettings, on_event: Listener = ignore) -> AsyncIterator[Model]:
    """The model that the settings name, with tool calling and retries, for any number of runs at once."""
    check_model(settings)
    async with AsyncExitStack() as stack:
        model: Model
        if settings.given and not is_pydantic_ai_model(settings.given):
            model = OwnModel(cast(Model, settings.given), settings)
        elif not settings.given and split_name(settings.model)[0] == "local":
            from sandloop.models.local.model import open_local

            model = await stack.enter_async_context(open_local(settings, on_event))
        else:
            from sandloop.models.hosted.model import open_hosted

            model = await stack.enter_async_context(open_hosted(settings, on_event))
        yield Retrying(Calling(model, settings.tool_calls))


def check_priced(model: Model, settings: ModelSettings, limits: Limits) -> None:
    """Refuse a limit on cost that could never be reached."""
    if limits.max_cost is not None and not model.abilities.priced:
        raise UsageError(f"no price is known for {settings.model}; use --max-tokens instead of --max-cost")


def check_budgeted(model: Model, settings: ModelSettings) -> None:
    """Refuse a budget that would not count this model. One that runs here costs nothing."""
    if not model.abilities.priced and (settings.given or split_name(settings.model)[0] != "local"):
        raise UsageError(f"no price is known for {settings.model}, so --budget cannot count it; leave that out")
