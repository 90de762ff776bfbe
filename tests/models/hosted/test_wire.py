"""Recorded replies of real providers, replayed to our client."""

import json

import pytest

from sandloop.core.errors import ContextOverflowError, ProviderError
from sandloop.core.events import Notice, Piece
from sandloop.core.messages import Reply, System, ToolResult, User
from sandloop.core.model import Request, complete
from sandloop.core.settings import ModelSettings
from sandloop.core.toolbox import Tool
from sandloop.models import open_model
from tests.scripted import Raw

TOOLS = [Tool("anything", "A tool.", {"type": "object", "properties": {}})]
START = (System("Be brief."), User("Hello"))


@pytest.fixture
def recorded(shared_data):
    def load(name, status=200):
        kind = "text/event-stream" if name.endswith(".sse") else "application/json"
        return Raw((shared_data / "wire" / name).read_bytes(), status, kind)

    return load


def settings(model, server):
    return ModelSettings(
        model, server.url.removesuffix("/v1") if model.startswith("anthropic") else server.url, "native"
    )


async def ask(model, server):
    async with open_model(settings(model, server)) as opened:
        return [event async for event in opened.stream(Request(START, TOOLS))]


def said(events, part):
    return "".join(event.text for event in events if isinstance(event, Piece) and event.part == part)


async def test_streamed_text_comes_with_its_usage_and_price(recorded, scripted):
    events = await ask("openai:gpt-4o-mini", scripted(recorded("openai_stream_text.sse")))
    reply = events[-1]
    assert reply.text == said(events, "text") == "The capital of the UK is London."
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (78, 9)
    assert reply.usage.cost == pytest.approx(78 * 0.15e-6 + 9 * 0.6e-6)


@pytest.mark.parametrize(
    ("model", "name", "calls"),
    [
        ("openai:gpt-4o", "openai_stream_parallel_tool_calls.sse", None),
        ("openai:kimi-k2", "kimi_stream_repeated_tool_name.sse", [("llm_version", {})]),
        ("openrouter:moonshotai/kimi-k2", "kimi_stream_repeated_tool_name.sse", [("llm_version", {})]),
        ("deepseek:deepseek-chat", "deepseek_reasoning_tool_calls.json", [("get_player_name", {}), ("roll_dice", {})]),
        ("openai:deepseek-chat", "deepseek_reasoning_tool_calls.json", [("get_player_name", {}), ("roll_dice", {})]),
        ("anthropic:claude-haiku-4-5", "anthropic_thinking_tool_use.json", [("get_user_country", {})]),
        (
            "anthropic:claude-haiku-4-5",
            "anthropic_stream_tool_use.sse",
            [("weather", {"latitude": "52.5200", "longitude": "13.4050"})],
        ),
    ],
)
async def test_calls_are_read_from_one_request(recorded, scripted, model, name, calls):
    server = scripted(recorded(name))
    reply = (await ask(model, server))[-1]
    calls = calls or [("get_weather", {"city": "Mexico City"}), ("get_product_name", {})]
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == calls
    assert len(server.requests) == 1
    assert reply.usage.output_tokens > 0


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("deepseek:deepseek-reasoner", "deepseek_stream_reasoning.sse"),
        ("openai:deepseek-reasoner", "deepseek_stream_reasoning.sse"),
        ("anthropic:claude-haiku-4-5", "anthropic_stream_thinking.sse"),
    ],
)
async def test_reasoning_is_kept_apart_from_the_text(recorded, scripted, model, name):
    events = await ask(model, scripted(recorded(name)))
    reply = events[-1]
    assert (reply.reasoning, reply.text) == (said(events, "reasoning"), said(events, "text"))
    assert len(reply.reasoning) > 100
    assert reply.text
    assert reply.reasoning not in reply.text


async def second_request(model, server):
    async with open_model(settings(model, server)) as opened:
        reply = await complete(opened, Request(START, TOOLS))
        stored = Reply(reply.text, reply.calls, opaque=json.loads(json.dumps(reply.opaque)))  # As after --continue.
        results = [ToolResult(call.id, call.name, "fine") for call in reply.calls]
        await complete(opened, Request([*START, stored, *results], TOOLS))
    return server.requests[1]


async def test_a_signed_thought_goes_back_unchanged_and_the_prompt_is_cached(recorded, scripted):
    first = recorded("anthropic_thinking_tool_use.json")
    request = await second_request("anthropic:claude-haiku-4-5", scripted(first, first))
    assert request["messages"][1]["content"] == json.loads(first.body)["content"]
    assert "cache_control" in json.dumps(request)


@pytest.mark.parametrize("model", ["deepseek:deepseek-chat", "openai:deepseek-chat"])
async def test_reasoning_goes_back_in_the_field_that_it_came_in(recorded, scripted, model):
    first = recorded("deepseek_reasoning_tool_calls.json")
    request = await second_request(model, scripted(first, "done"))
    original = json.loads(first.body)["choices"][0]["message"]
    assert request["messages"][2]["reasoning_content"] == original["reasoning_content"]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("openai:gpt-5-nano", "openai_error_too_long.json"),
        ("anthropic:claude-haiku-4-5", "anthropic_error_too_long.json"),
        ("deepseek:deepseek-chat", "deepseek_error_too_long.json"),
        ("openai:deepseek-chat", "deepseek_error_too_long.json"),
    ],
)
async def test_a_request_that_is_too_long_is_an_overflow(recorded, scripted, model, name):
    server = scripted(recorded(name, 400))
    with pytest.raises(ContextOverflowError):
        await ask(model, server)
    assert len(server.requests) == 1


async def test_a_wrong_key_is_named_but_not_shown(recorded, scripted, monkeypatch):
    server = scripted(recorded("openai_error_bad_key.json", 401))
    monkeypatch.setenv("OPENAI_API_KEY", "invalid-key")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    async with open_model(ModelSettings("openai:gpt-5-nano")) as model:
        with pytest.raises(ProviderError, match=r"refused the key.*OPENAI_API_KEY") as raised:
            await complete(model, Request(START, TOOLS))
    assert "invalid-key" not in str(raised.value)
    assert "input" in server.requests[0]  # OpenAI's own models are asked through its Responses API.


@pytest.mark.parametrize("model", ["openrouter:google/gemini-2.0-flash-exp:free", "openai:any"])
async def test_a_rate_limit_is_waited_out(recorded, scripted, quick_retries, model):
    server = scripted(recorded("openrouter_error_rate_limit.json", 429), recorded("kimi_stream_repeated_tool_name.sse"))
    events = await ask(model, server)
    assert events[0].kind == "rate_limit"
    assert events[-1].calls


@pytest.mark.parametrize("model", ["openrouter:minimax/minimax-m2:free", "openai:any"])
async def test_an_error_inside_a_stream_is_not_taken_for_a_reply(recorded, scripted, quick_retries, model):
    with pytest.raises(ProviderError, match="Token limit reached"):
        await ask(model, scripted(lambda _: recorded("openrouter_stream_error.sse")))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("anthropic:claude-haiku-4-5", "anthropic_stream_tool_use.sse"),
        ("openai:gpt-4o", "openai_stream_parallel_tool_calls.sse"),
    ],
)
async def test_a_stream_that_ends_early_is_asked_for_again(recorded, scripted, quick_retries, model, name):
    whole = recorded(name)
    half = Raw(b"\n\n".join(whole.body.split(b"\n\n")[:6]) + b"\n\n", content_type=whole.content_type)
    events = await ask(model, scripted(half, whole))
    assert [event.kind for event in events if isinstance(event, Notice)][:1] == ["retry"]
    assert all(isinstance(json.loads(call.arguments), dict) for call in events[-1].calls)


@pytest.mark.parametrize(
    ("model", "field"),
    [("anthropic:claude-sonnet-4-6", "output_config"), ("openrouter:openai/gpt-6.1-sol", "reasoning")],
)
async def test_a_requests_reasoning_effort_goes_in_the_providers_own_field(scripted, model, field):
    server = scripted()
    async with open_model(settings(model, server)) as opened:
        with pytest.raises(ProviderError):
            await complete(opened, Request(START, reasoning_effort="low"))
    assert server.requests[0][field]["effort"] == "low"
