"""A real local model under a policy."""

import asyncio

import pytest

from benchmarks.governor_steering import PHRASE, SMALL, sample
from sandloop.core.settings import ModelSettings
from sandloop.governor.model import GovernedModel
from sandloop.models import open_model
from sandloop.runs.options.settings import settings_from
from sandloop.tasks.episode import play
from sandloop.tasks.job import Job
from tests.governor.helpers import bans


async def test_a_real_model_is_steered_from_its_cache_and_is_otherwise_untouched():
    # In bfloat16, rounding differs enough between a cached and a fresh prompt to change a token.
    async with open_model(ModelSettings(SMALL, extra_body={"dtype": "float32"})) as model:
        free = await sample(model, 0, 16)
        idle = await sample(GovernedModel(model, bans("let's just juggle")), 0, 16)
        banned = await sample(GovernedModel(model, bans(PHRASE)), 0, 16)
    assert PHRASE in free.text and idle.reply.sample.ids == free.reply.sample.ids
    clean = free.text.partition(PHRASE)[0].rstrip()
    assert PHRASE not in banned.text and len(banned.text.removeprefix(clean).split()) >= 3
    assert banned.text.startswith(clean) and banned.reply.usage.cached_tokens == banned.reply.usage.input_tokens - 1


@pytest.mark.slow
async def test_many_runs_load_a_local_judge_once(scripted, tmp_path, monkeypatch):
    from sandloop.models.local import model as local

    loaded, load = [], local.load
    monkeypatch.setattr(local, "load", lambda name: loaded.append(name) or load(name))
    (tmp_path / "policy").write_text(f"judges: [{{rule: Be kind., model: '{SMALL}', watch: calls}}]")
    settings = settings_from(mode="plain", policy=tmp_path / "policy", **scripted(lambda body: "Hello.").options)
    job = Job("plain", "Hi", {}, None)
    async with open_model(settings.model) as model:
        results = await asyncio.gather(*(play(job, settings, model, tmp_path / name) for name in "abc"))
        results.append(await play(job, settings, model, tmp_path / "d"))
    assert [result.answer for result, _ in results] == ["Hello."] * 4 and len(loaded) == 1
