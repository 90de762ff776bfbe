"""The official client's tools, `parse`, uploads and responses, and an agent framework."""

import json

import openai
import pydantic
import pydantic_ai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.scripted import Say, bash, failure
from tests.serve.talking import Chat, obedient

GO = [{"role": "user", "content": "Go."}]
BOTH = pytest.mark.parametrize("streamed", [False, True])


class Price(pydantic.BaseModel):
    sku: str


class Total(pydantic.BaseModel):
    units: int


PRICE = openai.pydantic_function_tool(Price, name="price")
FLAT_PRICE = {"type": "function", **PRICE["function"]}


def price(sku):
    return Say(calls=[("price", {"sku": sku})])


def echo(body):
    return body["messages"][-1]["content"]


async def complete(client, streamed, **asked):
    if not streamed:
        return await client.chat.completions.parse(model="any", **asked)
    async with client.chat.completions.stream(model="any", **asked) as stream:
        return await stream.get_final_completion()


async def respond(client, streamed, **asked):
    if not streamed:
        return await client.responses.parse(model="any", **asked)
    async with client.responses.stream(model="any", **asked) as stream:
        return await stream.get_final_response()


def with_results(messages, reply, *results):
    message = reply.choices[0].message
    answers = zip(message.tool_calls, results, strict=True)
    return [*messages, message, *({"role": "tool", "tool_call_id": call.id, "content": text} for call, text in answers)]


@BOTH
async def test_a_call_goes_to_the_client_and_the_run_goes_on_with_its_result(serve, scripted, streamed):
    mixed = Say("Asking.", [*price("a").calls, *bash("KEPT=shell").calls, *price("b").calls])
    model = scripted(bash("echo 1 > output/n"), mixed, bash("echo $KEPT $(cat output/n)"), echo)
    client = await serve(model)
    first = await complete(client, streamed, messages=GO, tools=[PRICE])
    (choice,) = first.choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Asking.")
    assert [call.function.parsed_arguments for call in choice.message.tool_calls] == [Price(sku="a"), Price(sku="b")]

    last = await complete(client, streamed, messages=with_results(GO, first, "3.5", "7"), tools=[PRICE])
    assert last.choices[0].message.content == "shell 1"
    assert streamed or [file["name"] for file in last.files] == ["n"]  # The client's own sum of a stream drops them.
    *_, asked, own, one, other = model.requests[2]["messages"]
    results = {message["tool_call_id"]: message["content"] for message in (own, one, other)}
    assert [results[call["id"]] for call in asked["tool_calls"]] == ["3.5", "[No output.]", "7"]


async def test_a_call_that_the_client_could_not_run_goes_back_to_the_model(serve, scripted):
    wrong = [Say(calls=[call]) for call in (("price", "{"), ("price", {"sku": 1}), ("cost", {}))]
    model = scripted(*wrong, Say(calls=[*price("a").calls, *price("b").calls]))
    reply = await complete(await serve(model), False, messages=GO, tools=[PRICE], parallel_tool_calls=False)
    assert [call.function.arguments for call in reply.choices[0].message.tool_calls] == ['{"sku": "a"}']
    assert [model.told(number)[:22] for number in (1, 2, 3)] == [
        "The arguments are not ",
        "Wrong arguments. sku: ",
        "There is no tool cost.",
    ]
    assert model.told(3).endswith("submit and price.")


async def test_a_clients_tool_may_have_the_name_of_one_of_ours(serve, scripted):
    model = scripted(Say(calls=[("client_submit", {"sku": "a"})]))
    reply = await complete(
        await serve(model), False, messages=GO, tools=[openai.pydantic_function_tool(Price, name="submit")]
    )
    assert reply.choices[0].message.tool_calls[0].function.name == "submit"


async def test_tool_choice_insists_on_a_call_or_withholds_the_tools(serve, scripted):
    model = scripted("No need.", price("a"), "Fine.")
    client, tools = await serve(model), [PRICE, openai.pydantic_function_tool(Total)]
    named = {"type": "function", "function": {"name": "price"}}
    assert (await complete(client, False, messages=GO, tools=tools, tool_choice=named)).choices[0].message.tool_calls
    await complete(client, False, messages=GO, tools=tools, tool_choice="none")
    assert [request["tools"][-1]["function"]["name"] for request in model.requests] == ["price", "price", "submit"]


async def test_an_answer_file_counts_across_a_call_but_not_across_a_turn(serve, scripted):
    submit = Say(calls=[("submit", {})])
    model = scripted(bash("echo 42 > output/answer.txt"), price("a"), submit, price("b"), bash("true"), "Another.")
    client = await serve(model, {"idle_time": 0})
    messages = GO
    for expected in ("42", "Another."):
        messages = with_results(messages, await complete(client, False, messages=messages, tools=[PRICE]), "1")
        message = (await complete(client, False, messages=messages, tools=[PRICE])).choices[0].message
        assert message.content == expected
        messages = [*messages, message, *GO]


@pytest.mark.parametrize("size", [2_000, 50_000])
async def test_a_long_result_is_also_a_file(serve, scripted, size):
    model = scripted(price("a"), bash("wc -c < input/price.txt"), echo)
    client = await serve(model)
    messages = with_results(GO, await complete(client, False, messages=GO, tools=[PRICE]), "x" * size)
    assert (await complete(client, False, messages=messages, tools=[PRICE])).choices[0].message.content == str(size)
    assert ("/testbed/input/price.txt" in model.told(1), len(model.told(1)) < 4_000) == (True, True)


async def test_a_handover_to_another_agent_keeps_the_computer_and_another_user_does_not_get_it(serve, scripted):
    model = scripted(bash("touch output/a"), price("a"), *[bash("ls output"), echo] * 2)
    client = await serve(model)
    first = await complete(client, False, messages=[{"role": "system", "content": "One."}, *GO], tools=[PRICE])
    messages = with_results([{"role": "system", "content": "Two."}, *GO], first, "Handed over.")
    replies = [await complete(client, False, messages=messages, user=user) for user in ("", "another")]
    assert [reply.choices[0].message.content for reply in replies] == ["a", "[No output.]"]
    assert model.requests[2]["messages"][0]["content"].endswith(".\n\nTwo.")


async def test_calls_in_a_history_from_elsewhere_reach_the_model(serve, scripted):
    called = {"id": "call_1", "type": "function", "function": {"name": "price", "arguments": "{}"}}
    messages = [
        *GO,
        {"role": "assistant", "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "call_1", "content": "9"},
    ]
    client = await serve(scripted(echo))
    assert (await complete(client, False, messages=messages, tools=[PRICE])).choices[0].message.content == "9"
    messages[1]["tool_calls"].append({**called, "id": "call_2"})
    with pytest.raises(openai.BadRequestError, match="call_2 has no result"):
        await complete(client, False, messages=messages, tools=[PRICE])


@BOTH
async def test_parse_gets_bare_json_that_fits_and_no_links(serve, scripted, streamed):
    model = scripted(*[bash("date > output/a.txt"), "Seven.", '```json\n{"units": 7}\n```'] * 2)
    client = await serve(model, {"links": "http://chat.example"})
    reply = await complete(client, streamed, messages=GO, response_format=Total)
    assert reply.choices[0].message.parsed == Total(units=7)
    response = await respond(client, streamed, input="Go.", text_format=Total)
    assert (response.output_parsed, response.text.format.name) == (Total(units=7), "Total")


async def test_a_schema_holds_for_its_own_request_alone(serve, scripted):
    model = scripted("[1]", '{"a": 1}', "Words.")
    first = await Chat(await serve(model)).say("One.", response_format={"type": "json_object"})
    assert (first.text, (await first.say("Two.")).text) == ('{"a": 1}', "Words.")
    assert "JSON Schema" not in model.requests[-1]["messages"][0]["content"]


async def test_sampling_reaches_the_model_and_stop_cuts_only_the_answer(serve, scripted):
    model = scripted(bash("echo END"), "One. END Two.", "Fine.")
    asked = {"top_p": 0.5, "presence_penalty": 1, "frequency_penalty": -1, "reasoning_effort": "low"}
    first = await Chat(await serve(model)).say("Go.", stop="END", **asked)
    assert (first.text, model.told(1), asked.items() <= model.requests[0].items()) == ("One.", "END", True)
    await first.say("And?")
    assert model.requests[2]["messages"][-2]["content"] == "One. "
    assert asked.keys().isdisjoint(model.requests[2])


@BOTH
async def test_an_upload_is_attached_by_its_id_and_outlasts_its_deletion(serve, scripted, streamed):
    client = await serve(scripted(obedient), {"idle_time": 0})
    upload = await client.files.create(file=("../销量.csv", b"a,b\n"), purpose="user_data")
    assert (upload.bytes, upload, (await client.files.content(upload.id)).text) == (
        4,
        await client.files.retrieve(upload.id),
        "a,b\n",
    )
    look = "$ cat input/销量.csv"
    chat = await Chat(client).say(look, {"type": "file", "file": {"file_id": upload.id}})
    content = [{"type": "input_file", "file_id": upload.id}, {"type": "input_text", "text": look}]
    response = await respond(client, streamed, input=[{"role": "user", "content": content}])
    assert (await client.files.delete(upload.id)).deleted
    later = await respond(client, streamed, input=look, previous_response_id=response.id)
    assert [chat.text, (await chat.say(look)).text, response.output_text, later.output_text] == ["a,b"] * 4
    with pytest.raises(openai.NotFoundError):
        await respond(client, streamed, input=[{"role": "user", "content": content}])


async def test_an_upload_that_is_too_large_or_no_file_is_refused(serve, scripted, monkeypatch):
    client = await serve(scripted())
    monkeypatch.setattr("sandloop.serve.chat.uploads.MOST_BYTES", 0)
    monkeypatch.setattr("sandloop.serve.chat.uploads.ROOM", 3)
    with pytest.raises(openai.APIStatusError, match="413"):
        await client.files.create(file=("a", b"x" * 70_000), purpose="user_data")
    with pytest.raises(openai.BadRequestError, match="the form has no file"):
        await client.post(
            "/files",
            cast_to=object,
            files={"other": b"x"},
            options={"headers": {"Content-Type": "multipart/form-data"}},
        )
    older, newer = [await client.files.create(file=("a", b"xx"), purpose="user_data") for _ in range(2)]
    assert (await client.files.content(newer.id)).text == "xx"
    with pytest.raises(openai.NotFoundError):
        await client.files.content(older.id)


@BOTH
async def test_a_response_goes_on_from_the_one_that_it_names(serve, scripted, streamed):
    model = scripted(obedient)
    client = await serve(model)
    opening = [{"role": "developer", "content": "Always."}, {"role": "user", "content": "$ touch output/a"}]
    first = await respond(client, streamed, input=opening, instructions="Just now.")
    second = await respond(client, streamed, input="$ touch output/b; echo output/*", previous_response_id=first.id)
    branch = await respond(client, streamed, input="$ echo output/*", previous_response_id=first.id)
    assert (second.output_text, branch.output_text) == ("output/a output/b", "output/a")
    systems = [model.requests[number]["messages"][0]["content"] for number in (0, -1)]
    assert (systems[0].endswith("Just now.\n\nAlways."), systems[1]) == (True, systems[0].replace("Just now.\n\n", ""))
    for wrong in (f"{first.id[:-4]}zzzz", "resp_é", ""):
        with pytest.raises(openai.BadRequestError) as raised:
            await respond(client, streamed, input="Go.", previous_response_id=wrong)
        assert raised.value.code == "previous_response_not_found"


@BOTH
@pytest.mark.parametrize("way", ["id", "items", "references"])
async def test_a_responses_call_goes_on_however_the_client_keeps_the_history(serve, scripted, streamed, way):
    model = scripted(bash("KEPT=shell"), Say("Asking.", price("a").calls), bash("echo $KEPT"), echo)
    client = await serve(model)
    first = await respond(client, streamed, input=GO, tools=[FLAT_PRICE])
    call = first.output[-1]
    assert (call.name, json.loads(call.arguments)) == ("price", {"sku": "a"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "3.5"}
    asked = {
        "id": {"input": [result], "previous_response_id": first.id},
        "items": {"input": [*GO, *first.output, result]},
        "references": {"input": [*GO, *({"id": item.id} for item in first.output), result]},
    }
    assert (await respond(client, streamed, tools=[FLAT_PRICE], **asked[way])).output_text == "shell"
    assert model.told(2) == "3.5"


async def test_responses_and_their_events_fit_the_official_types(serve, scripted):
    model = scripted(bash("true"), Say("Asking.", price("a").calls), bash("true"), bash("true"))
    client = await serve(model, max_steps=2)
    asked = {"model": "any", "input": "Go.", "tools": [FLAT_PRICE]}
    stream = await client.responses.with_raw_response.create(**asked, stream=True)
    lines = [line async for line in stream.http_response.aiter_lines() if line.startswith("data: ")]
    events = [pydantic.TypeAdapter(ResponseStreamEvent).validate_json(line[6:]) for line in lines]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [item.type for item in events[-1].response.output] == ["reasoning", "message", "function_call"]
    limited = Response.model_validate_json(
        (await client.responses.with_raw_response.create(**asked)).http_response.content
    )
    assert (limited.status, limited.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@BOTH
async def test_the_providers_failure_is_an_error_of_the_response(serve, scripted, streamed):
    with pytest.raises(openai.APIError, match="bad parameter"):
        await respond(await serve(scripted(failure(400, "bad parameter"))), streamed, input="Go.")


@BOTH
@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel])
async def test_pydantic_ai_runs_its_own_tool_and_gets_a_typed_result(serve, scripted, api, streamed):
    def compute(body):
        return bash(f"echo $(({echo(body)} * $(cat output/count)))")

    def hand_in(body):
        return Say(calls=[("final_result", {"units": int(echo(body))})])

    model = scripted(bash("echo 6 > output/count"), price("a"), compute, hand_in, bash("cat output/count"), hand_in)
    agent = pydantic_ai.Agent(api("any", provider=OpenAIProvider(openai_client=await serve(model))), output_type=Total)
    agent.tool_plain(name="price")(lambda sku: {"a": 7}[sku])

    async def listen(context, events):
        async for _ in events:
            pass

    first = await agent.run("Go.", event_stream_handler=listen if streamed else None)
    second = await agent.run("And?", message_history=first.all_messages())
    assert (first.output, second.output) == (Total(units=42), Total(units=6))
