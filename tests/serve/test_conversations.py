"""A conversation keeps its computer, and no other's."""

import asyncio
import json
import shutil
from dataclasses import replace
from pathlib import Path

import openai
import pytest

import sandloop
from tests.scripted import Say, bash
from tests.serve.talking import Chat, attachment, eventually, obedient

NOT_KEPT = {"idle_time": 0}
LOOK = "$ echo $(cat output/* input/* 2>/dev/null) ${SHELL_STATE-new}"


async def test_a_follow_up_has_the_same_shell_and_the_models_own_steps(serve, scripted):
    model = scripted(obedient)
    first = await Chat(await serve(model)).say("$ SHELL_STATE=same; echo one | tee output/a.txt")
    second = await first.say(LOOK)
    assert (first.files, second.text, second.files) == (("a.txt",), "one same", ())
    roles = [message["role"] for message in model.requests[2]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]


async def test_a_regenerated_or_edited_turn_branches_from_the_reply_before_it(serve, scripted):
    first = await Chat(await serve(scripted(obedient))).say("$ echo one > output/a")
    second = await first.say("$ echo two | tee output/b")
    edited = await first.say("$ echo other | tee output/c")
    assert (await first.say(LOOK)).text == "one new"
    assert (await second.say(LOOK)).text == "one two new"
    assert (await edited.say(LOOK)).text == "one other new"


async def test_two_requests_from_one_reply_at_once_do_not_share_a_sandbox(serve, scripted):
    first = await Chat(await serve(scripted(obedient))).say("$ echo one > output/a")
    both = await asyncio.gather(*(first.say(f"$ touch output/{name}; sleep 0.2; echo output/*") for name in "xy"))
    assert [chat.text for chat in both] == ["output/a output/x", "output/a output/y"]


async def test_a_history_that_differs_in_anything_reaches_no_files(serve, scripted):
    system = {"role": "system", "content": "Be brief."}
    chat = Chat(await serve(scripted(obedient)), (system,), "ann")
    first = await chat.say("$ echo secret > output/a", attachment("b", b"mine\n"))
    _, asked, said = first.messages
    others = [
        replace(first, user="bob"),
        replace(first, messages=({**system, "content": "Be long."}, asked, said)),
        replace(first, messages=(system, asked, {**said, "content": "Other."})),
        replace(
            first, messages=(system, {**asked, "content": [attachment("b", b"your\n"), asked["content"][1]]}, said)
        ),
    ]
    assert [(await other.say("$ ls output")).text for other in others] == ["[No output.]"] * 4
    assert (await first.say("$ ls output")).text == "a"


async def test_without_its_sandbox_it_goes_on_from_the_run_folder_even_after_a_restart(serving, scripted, tmp_path):
    (tmp_path / "notes.txt").write_text("given\n")
    model, inputs = scripted(obedient), [tmp_path / "notes.txt"]
    async with serving(model, inputs=inputs) as client:
        edits = "$ SHELL_STATE=old; echo made > output/a; echo +1 >> input/notes.txt; echo +2 >> input/b; rm input/c"
        first = await Chat(client).say(edits, attachment("b", b"attached\n"), attachment("c", b"removed\n"))
        second = await first.say("Thanks.")
    async with serving(model, NOT_KEPT, inputs=inputs) as client:
        third = await replace(second, client=client).say("Hello again.", attachment("b", b"newer\n"))
        assert "File /testbed/input/b-2 (6 bytes)" in model.told()
        assert (await third.say(LOOK)).text == "made attached +2 newer given +1 new"
    assert "The computer has been restarted" in model.told()


async def test_an_attachment_that_is_changed_later_stays_as_it_was_for_an_earlier_turn(serve, scripted):
    first = await Chat(await serve(scripted(obedient))).say("$ true", attachment("b", b"first\n"))
    second = await first.say("$ echo second > input/b")
    await second.say("$ echo third > input/b")
    assert [(await each.say("$ cat input/b")).text for each in (first, second)] == ["first", "second"]


async def test_an_attachment_to_a_running_sandbox_can_be_moved_or_removed_for_good(serve, scripted):
    first = await Chat(await serve(scripted(obedient))).say("$ true")
    moving = "$ rm input/s; mv input/d /tmp; mkdir input/d; mv /tmp/d input/d/x"
    second = await first.say(moving, attachment("s", b"gone"), attachment("d", b"moved"))
    assert [(await second.say("$ find input -type f")).text for _ in range(2)] == ["input/d/x"] * 2


async def test_a_run_that_goes_on_from_a_served_folder_has_its_attachments(serve, scripted, tmp_path):
    model = scripted(obedient)
    await Chat(await serve(model)).say("$ echo 2 >> input/b", attachment("b", b"1\n"))
    (folder,) = tmp_path.glob("runs/*")
    for number in (3, 4):
        result = await sandloop.arun(
            f"$ echo {number} >> input/b; echo $(cat input/b)", continue_=folder, out=tmp_path / str(number)
        )
        folder = result.folder
    assert result.answer == "1 2 3 4"


async def test_turns_that_another_model_has_answered_do_not_lose_the_files(serve, scripted):
    model = scripted(obedient)
    first = await Chat(await serve(model)).say("$ echo one > output/a")
    foreign = {"role": "user", "content": "And?"}, {"role": "assistant", "content": "Said by another."}
    assert (await replace(first, messages=(*first.messages, *foreign)).say(LOOK)).text == "one new"
    assert "Said by another." in json.dumps(model.requests[-1])


async def test_an_earlier_turns_answer_file_is_not_this_turns_answer(serve, scripted):
    model = scripted(bash("echo 42 > output/answer.txt"), "Done.", bash("true"), "Another.")
    first = await Chat(await serve(model, NOT_KEPT)).say("One.")
    assert (first.text, (await first.say("Two.")).text) == ("42", "Another.")


async def test_sandboxes_wait_for_a_time_and_up_to_a_number(serve, scripted, sandboxes):
    chat = Chat(await serve(scripted(obedient), {"idle_sandboxes": 1}))
    older, newer = [await chat.say(f"$ SHELL_STATE={name}") for name in ("older", "newer")]
    assert [(await each.say(LOOK)).text for each in (newer, older)] == ["newer", "new"]

    sandboxes.clear()
    first = await Chat(await serve(scripted(obedient), {"idle_time": 0.3})).say("$ SHELL_STATE=old; echo a > output/a")
    await eventually(lambda: sum(not box.is_sound for box in sandboxes) >= 2)  # Its own, and the spare.
    assert (await first.say(LOOK)).text == "a new"


async def test_a_request_that_needs_no_computer_starts_no_sandbox(serve, scripted, sandboxes):
    chat = Chat(await serve(scripted(obedient)))
    first = await chat.say("Hello.", attachment("b", b"attached\n"))
    second = await first.say('! submit {"answer": "A title"}')
    assert (second.text, sandboxes) == ("A title", [])
    assert (await second.say(LOOK)).text == "attached new"


async def test_a_policy_holds_in_a_sandbox_that_starts_late(serve, scripted, tmp_path):
    (tmp_path / "judge.py").write_text("def judge(step):\n    return 'No.' * ('bad' in step.changes) or None\n")
    (tmp_path / "policy.yaml").write_text("judges: [{rule: Be good., function: 'judge.py:judge', watch: [changes]}]")
    first = await Chat(await serve(scripted(obedient), policy=tmp_path / "policy.yaml")).say("$ echo bad > output/a")
    assert ("were undone" in first.text, first.files) == (True, ())
    later = await first.say("$ SHELL_STATE=old")
    assert (await later.say(LOOK)).text == "new"  # Else a background job could work unjudged between requests.


async def test_the_operator_can_bound_the_run_folders_and_others_are_left_alone(serve, scripted, tmp_path):
    (tmp_path / "runs/mine").mkdir(parents=True)
    client = await serve(scripted(obedient), {"runs": 2})
    chats = [await Chat(client).say("$ echo one > output/a")]
    for number in range(3):
        chats.append(await chats[-1].say(f"Turn {number}."))
    assert (len(list((tmp_path / "runs").iterdir())), (tmp_path / "runs/mine").exists()) == (3, True)
    assert [(await chat.say(LOOK)).text for chat in (chats[-1], chats[0])] == ["one new", "new"]


async def test_titles_and_copies_do_not_count_against_a_conversation(serving, scripted, tmp_path):
    model = scripted(obedient)
    async with serving(model) as client:
        first = await Chat(client).say("$ echo one > output/a")
    shutil.copytree(next(tmp_path.glob("runs/*")), tmp_path / "runs/00-mine")
    async with serving(model, {"runs": 1}) as client:
        for _ in range(3):
            await Chat(client).say("Give a 5-word-or-less title for the conversation.")
        assert (await replace(first, client=client).say(LOOK)).text == "one new"
    assert (len(list(tmp_path.glob("runs/*"))), (tmp_path / "runs/00-mine").exists()) == (2, True)


async def test_the_model_is_told_when_a_reply_of_its_own_is_no_longer_kept(serve, scripted):
    model = scripted(obedient)
    chat = Chat(await serve(model, {"runs": 1, "links": "http://chat.example"}))
    first = await chat.say("$ echo one > output/a")
    await chat.say("Another conversation.")
    await first.say("And?")
    assert "may lack the files" in model.told()


@pytest.mark.parametrize("keeping", [{}, NOT_KEPT])
async def test_a_large_file_that_stays_the_same_is_neither_copied_nor_listed_again(serve, scripted, tmp_path, keeping):
    first = await Chat(await serve(scripted(obedient), keeping)).say("$ yes | head -c 2M > output/e; touch output/gone")
    second = await first.say("$ rm output/gone; echo Here")
    copies = list(tmp_path.glob("runs/*/files/*"))
    assert (second.files, len(copies), len({path.stat().st_ino for path in copies})) == ((), 3, 2)
    assert (await second.say("$ echo more >> output/e")).files == ("e",)
    assert sorted(path.stat().st_size for path in tmp_path.glob("runs/*/files/e")) == [2**21, 2**21, 2**21 + 5]


async def test_what_a_background_job_makes_between_requests_comes_with_the_next(serve, scripted, sandboxes):
    first = await Chat(await serve(scripted(obedient))).say("$ echo old > output/a; touch -d 2020-01-01 output/a")
    await sandboxes[0].write("/testbed/output/a", b"new\n")
    second = await first.say("Is it ready?")
    await second.say("Thanks.")
    assert (second.files, (await second.say(LOOK)).text) == (("a",), "new new")


async def test_what_the_model_puts_beside_the_inputs_lasts_and_keeps_its_name(serve, scripted):
    first = await Chat(await serve(scripted(obedient), NOT_KEPT)).say("$ mkdir input/data; echo mine > input/data/a")
    second = await first.say("$ cat input/data/a input/data-2; rm -r input", attachment("data", b"yours"))
    assert (second.text, (await second.say("$ ls input")).text) == ("mine\nyours", "[No output.]")


async def test_a_response_is_not_gone_on_from_with_other_inputs(serving, scripted, tmp_path):
    (tmp_path / "notes.txt").touch()
    async with serving(scripted(obedient), inputs=[tmp_path / "notes.txt"]) as client:
        first = await client.responses.create(model="any", input="$ date > input/notes.txt")
    async with serving(scripted(obedient)) as client:
        with pytest.raises(openai.BadRequestError, match="no such response"):
            await client.responses.create(model="any", input="And?", previous_response_id=first.id)


async def test_a_damaged_run_folder_costs_the_files_and_not_the_conversation(serve, scripted, tmp_path):
    first = await Chat(await serve(scripted(obedient))).say("$ echo one > output/a")
    next(tmp_path.glob("runs/*/events.jsonl")).write_text("damaged\n")
    assert (await first.say(LOOK)).text == "new"


async def test_a_turn_that_failed_can_be_sent_again(serve, scripted):
    model = scripted(bash("echo one > output/a"), "Made.", bash("echo two > output/b"))
    first = await Chat(await serve(model)).say("One.")
    with pytest.raises(openai.InternalServerError):
        await first.say("Two.")
    model.steps = [obedient]
    assert (await first.say(LOOK)).text == "one new"


async def test_progress_shows_as_reasoning_before_the_answer_is_known(serve, scripted):
    thinking = Say("Let me see.", bash("echo '```'; seq 30").calls, reasoning="Hmm.")
    model = scripted(thinking, Say("Late.", then="stall"))
    chunks = await (await serve(model)).chat.completions.create(
        model="any", messages=[{"role": "user", "content": "Go."}], stream=True
    )
    shown = ""
    async for chunk in chunks:
        assert chunk.choices[0].delta.content is None
        if (shown := shown + chunk.choices[0].delta.reasoning_content).endswith("\n30\n````\n\n"):
            break
    await chunks.close()
    assert shown.startswith("Hmm.\n\nLet me see.\n\n````sh\n$ echo '```'; seq 30\n````\n\n````\n```\n1\n")
    assert "5\n[19 more lines]\n25" in shown


async def test_under_a_policy_progress_holds_nothing_that_it_has_not_passed(serve, scripted, tmp_path):
    (tmp_path / "policy.yaml").write_text("ban: [top secret]")
    model = scripted(bash("echo top secret"), bash("echo top s''ecret"), "Done.")
    chunks = await (await serve(model, policy=tmp_path / "policy.yaml")).chat.completions.create(
        model="any", messages=[{"role": "user", "content": "Go."}], stream=True
    )
    shown = "".join([getattr(chunk.choices[0].delta, "reasoning_content", "") async for chunk in chunks])
    assert ("top secret" in shown, "s''ecret" in shown, "policy has stopped" in shown) == (False, True, True)


async def test_a_conversation_that_was_stored_in_format_1_goes_on(serve, scripted, tmp_path):
    served = json.loads((sample := Path(__file__).parent / "served-v1").joinpath("served.json").read_text())
    shutil.copytree(sample, tmp_path / "runs" / served["name"])
    asked = [attachment("b", b"attached\n"), {"type": "text", "text": "$ echo made | tee output/a"}]
    history = {"role": "user", "content": asked}, {"role": "assistant", "content": "made"}
    client = await serve(scripted(obedient))
    assert (await Chat(client, history, "ann").say(LOOK)).text == "made attached new"
    (file_id,) = served["files"]
    assert (await client.files.content(file_id)).content == b"made\n"
