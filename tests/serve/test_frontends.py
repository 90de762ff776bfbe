"""What Open WebUI really sends, replayed."""

import json
import re
from pathlib import Path

import pytest

from sandloop.serve.chat.asking import Message, Question
from sandloop.serve.chat.conversations.frontends import is_errand
from tests.scripted import Say, bash
from tests.serve.talking import Chat, obedient

SENT = json.loads((Path(__file__).parent / "open-webui.json").read_text())
COUNT = "KEPT=shell; grep -o 'region: ' input/view_knowledge_file.txt | wc -l > output/rows.txt"


def excerpts(text):
    return f'### Task:\nUse these.\n<context>\n<source id="1">{text}</source>\n</context>\n\n'


async def test_two_turns_with_an_upload_share_one_sandbox_and_give_files_back(serve, scripted, sandboxes):
    turns = iter(
        [
            Say(calls=[("view_knowledge_file", {})]),
            bash(COUNT),
            "Counted.",
            bash("echo $KEPT $(cat output/rows.txt) > output/b.png"),
            "Drawn.",
        ]
    )
    model = scripted(lambda body: next(turns) if "tools" in body else '{"title": "Sales"}')
    client = await serve(model, {"links": "http://chat.example"})
    ours, files = {}, []
    for request in SENT["requests"]:
        text = json.dumps(request["body"])
        for recorded, now in ours.items():
            text = text.replace(json.dumps(recorded), json.dumps(now))
        body, started = json.loads(text), len(sandboxes)
        if "replied" not in request:
            reply = await client.chat.completions.create(**body)
            assert reply.choices[0].message.content == '{"title": "Sales"}'
            assert started or not sandboxes
            continue
        chunks = [chunk async for chunk in await client.chat.completions.create(**body | {"tools": SENT["tools"]})]
        said = chunks[-2].choices[0].delta
        ours[request["replied"]] = said.tool_calls[0].id if said.tool_calls else said.content
        files += chunks[-1].files
    assert [(await client.files.content(file["id"])).text for file in files] == ["120\n", "shell 120\n"]
    assert re.match(r"Drawn\.\n\n!\[b\.png\]\(http://chat\.example/files/", said.content)
    first = next(request for request in model.requests if "tools" in request)
    assert "call view_knowledge_file with its id" in first["messages"][-1]["content"]


async def test_excerpts_keep_two_people_apart_whose_histories_have_nothing_else_to_do_so(serve, scripted):
    chat = Chat(await serve(scripted(obedient)))
    ann = await chat.say(f"{excerpts('Her salary.')}$ echo salary > output/a")
    for opening in ("", excerpts("His notes.")):
        asked = {"role": "user", "content": f"{opening}$ echo salary > output/a"}
        assert (await Chat(chat.client, (asked, ann.messages[1])).say("$ ls output")).text == "[No output.]"


async def test_people_who_share_an_upload_and_differ_only_in_their_memories_stay_apart(serve, scripted):
    model = scripted(bash("echo Ann > output/me"), "Done.", bash("echo Bob > output/me"), "Done.", obedient)
    client = await serve(model)
    asked = f'<attached_files>\n<file type="file" id="{"0" * 36}"/>\n</attached_files>\n\nSave my name.'
    systems = [{"role": "system", "content": f"<memory_context>{name}</memory_context>"} for name in ("A", "B", "A2")]
    ann, bob = [await Chat(client, (system,)).say(asked) for system in systems[:2]]
    changed = Chat(client, (systems[2], *ann.messages[1:]))
    assert [(await chat.say("$ cat output/* 2>&-; true")).text for chat in (ann, bob, changed)] == [
        "Ann",
        "Bob",
        "[No output.]",
    ]


async def test_a_conversation_outlasts_a_change_in_the_front_ends_memories(serve, scripted):
    model = scripted(obedient)
    chat = await Chat(await serve(model, {"links": "http://chat.example"})).say("$ touch output/a")
    for memory in ("Likes tea.", "Likes charts."):
        system = {"role": "system", "content": f"<memory_context>\n{memory}\n</memory_context>"}
        said = (message for message in chat.messages if message["role"] != "system")
        chat = await Chat(chat.client, (system, *said)).say("$ ls output | wc -l")
        assert (chat.text, re.findall(r"Likes \w+\.", model.requests[-1]["messages"][0]["content"])) == ("1", [memory])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Provide a concise, 5-word-or-less title for the conversation.\n\nConversation:\nUser: Hi", True),
        ("### Task:\nCount the tags in the input folder.\n\n#### Output:", False),
        ("### Task:\nCount the words.\n<chat_history>Hi</chat_history>", False),
        (f"{excerpts('A.')}Sum up <chat_history>Hi</chat_history>", False),
    ],
)
def test_only_a_front_ends_own_request_goes_without_tools(text, expected):
    assert is_errand(Question((Message("user", (text,)),), "messages")) == expected
