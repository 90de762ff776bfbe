"""sandloop's loop as one of Harbor's agents. It runs outside the environment, so no key goes in."""

from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from sandloop.agent.prompts import MACHINE, SKILLS
from sandloop.core.errors import UsageError
from sandloop.core.events import Event, Finished, Spent
from sandloop.core.messages import Reply, Usage
from sandloop.core.options import options_of
from sandloop.core.settings import Limits, ModelSettings, Terms
from sandloop.integrations.atif import trajectory_json
from sandloop.integrations.harbor.remote import Remote
from sandloop.runs.options.settings import settings_from
from sandloop.runs.session import session_at
from sandloop.runs.start import Start
from sandloop.store.writing import write_atomically

_OPTIONS = (*options_of(ModelSettings, Limits), "timeout", "prompt", "policy", "prune_at", "tools", "mcp")
_PROVIDERS = {"gemini": "google", "hosted_vllm": "openai"}  # Where Harbor has another name for one.


class Agent(BaseAgent):
    """`--ak` takes a run's options for the model and its limits, and `timeout`, `prompt`, `policy` and `tools`."""

    capabilities = AgentCapabilities(atif=True, skills=True, base_url=True)
    MODEL_CONNECTION = ModelConnectionSpec(base_url_destination_names={"default": None})  # No variable carries it.

    def __init__(self, *arguments: Any, **named: Any) -> None:
        self._options = {name: named.pop(name) for name in _OPTIONS if name in named and name != "base_url"}
        super().__init__(*arguments, **named)
        if self.model_name:
            self._options.setdefault("model", _model_named(self.model_name))
        connection = self.model_connection  # From Harbor's own flags and variables.
        self._options = {"api_key": connection.api_key, "base_url": connection.user_supplied_base_url} | self._options
        settings_from(**self._options)

    @staticmethod
    def name() -> str:
        return "sandloop"

    def version(self) -> str:
        return version("sandloop")

    async def setup(self, environment: BaseEnvironment) -> None:
        """Nothing is installed in it."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        usage = Usage()

        def count_tokens(event: Event) -> None:
            """At each step, since Harbor may cancel the run at any."""
            nonlocal usage
            if isinstance(event, Reply | Spent | Finished):
                usage = event.usage if isinstance(event, Finished) else usage + event.usage
                context.n_input_tokens, context.n_cache_tokens = usage.input_tokens, usage.cached_tokens
                context.n_output_tokens, context.cost_usd = usage.output_tokens, usage.cost

        workdir = ((await environment.exec("pwd")).stdout or "/").strip().splitlines()[-1]
        settings = settings_from(**self._options, sandbox=Remote(environment, workdir))
        sandbox = replace(settings.sandbox, terms=Terms(workdir=workdir))
        settings = replace(settings, sandbox=sandbox, prompt=settings.prompt or MACHINE)
        # Beside the agent's logs and not among them, since an environment may have those mounted for writing.
        folders = (Path(self.logs_dir).parent / f"sandloop{f'-{n}' * (n > 1)}" for n in count(1))
        out = next(folder for folder in folders if not folder.exists())
        task = f"{instruction}\n\n{SKILLS.format(folder=self.skills_dir)}" if self.skills_dir else instruction
        try:
            async with session_at(Start(settings, out, task), count_tokens) as session:
                context.metadata = {"stop_reason": (await session.arun()).stop_reason}
        finally:
            with suppress(UsageError):  # It never began.
                write_atomically(Path(self.logs_dir, "trajectory.json"), trajectory_json(out).encode(errors="replace"))


def _model_named(name: str) -> str:
    """Harbor writes `PROVIDER/NAME`, and sandloop `PROVIDER:NAME`."""
    provider, slash, rest = name.partition("/")
    return f"{_PROVIDERS.get(provider, provider)}:{rest}" if slash and ":" not in provider else name
