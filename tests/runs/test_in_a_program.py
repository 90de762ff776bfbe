import asyncio
import logging
import subprocess
import sys
import typing

import pytest
from typer.testing import CliRunner

import sandloop
from sandloop.cli.main import app
from sandloop.core.options import options_of
from sandloop.evals.api import EvaluationOptions
from sandloop.evals.settings import EvalSettings
from sandloop.runs.options.keywords import RunOptions, SandboxOptions
from sandloop.runs.options.settings import KINDS
from sandloop.tasks.settings import NOT_FOR_TRAINING, DataSettings, Scoring
from sandloop.training.api import TrainingOptions
from tests.programs import results_of
from tests.scripted import Say, bash, failure


@pytest.fixture
def session(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def session(*steps, **options):
        server = scripted(*steps)
        return sandloop.Session(network="off", **server.options, **options), server

    return session


def test_a_session_keeps_its_shell_and_files_from_turn_to_turn(session):
    chat, server = session(bash("X=1; echo a >output/a"), "One.", bash("echo $X >output/b"), "Two.")
    with chat:
        assert (chat.run("First.").answer, chat.result.files) == ("One.", ["a"])
        second = chat.run("Second.")
        with pytest.raises(sandloop.UsageError, match="is finished; give a follow-up"):
            chat.run()
    assert (second.files, second.steps, (chat.folder / "files/b").read_text()) == (["a", "b"], 4, "1\n")
    assert server.told(2) == "Second."
    with pytest.raises(sandloop.UsageError, match="not open"):
        chat.run("Third.")


async def test_a_session_goes_on_after_a_limit_or_an_outage_one_turn_at_a_time(session):
    chat, _ = session(bash("true"), failure(400, "no"), Say("Done.", delay=0.1), max_steps=1)
    async with chat:
        assert (await chat.arun("Go.")).stop_reason == "max_steps"
        with pytest.raises(sandloop.ProviderError):
            await chat.arun()
        with pytest.raises(sandloop.UsageError, match="await the async one"):
            chat.run("Blocking.")
        done, refused = await asyncio.gather(chat.arun(), chat.arun("Meanwhile."), return_exceptions=True)
    assert (done.answer, "one turn at a time" in str(refused)) == ("Done.", True)


async def test_a_blocking_session_works_inside_a_running_loop_and_goes_on_from_a_folder(session):
    first, _ = session("One.", mode="plain")
    with first:
        first.run("Remember 7.")
    second, server = session("Two.", continue_=first.folder)
    with second:
        assert (await second.arun("Which?")).answer == "Two."
    assert "Remember 7." in str(server.requests[0])


async def test_leaving_a_session_interrupts_its_turn(session, events_in):
    at_work = asyncio.Event()
    chat, _ = session(bash("echo go; sleep 99"), on_event=lambda event: event.type == "output" and at_work.set())
    async with chat:
        turn = asyncio.create_task(chat.arun("Go."))
        await at_work.wait()
    await asyncio.wait([turn])
    assert turn.cancelled() and [end["stop_reason"] for end in events_in(chat.folder, "finished")] == ["interrupted"]


def test_a_task_reaches_the_model_though_the_prompt_file_has_it_only_in_the_system_prompt(session, tmp_path):
    (tmp_path / "p.yaml").write_text("system_prompt: 'Do {problem_statement}'\ninstance_prompt: Begin.")
    chat, server = session("Done.", prompt="p.yaml")
    with chat:
        chat.run("this")
    assert server.told() == "Begin.\n\nthis"


def test_an_async_listener_gets_every_event_in_order_before_the_run_returns(play, events_in):
    seen = []

    async def listen(event):
        await asyncio.sleep(0.01 * (event.type == "call"))
        seen.append(event.type)

    result, _ = play(bash("echo a"), "Done.", on_event=listen)
    assert [kind for kind in seen if kind not in ("piece", "output")] == [e["type"] for e in events_in(result.folder)]


def test_an_async_listeners_exception_ends_the_run_and_is_no_fault_of_ours(play, tmp_path):
    async def listen(event):
        if event.type == "call":
            raise LookupError("enough")

    with pytest.raises(LookupError):
        play(bash("touch output/a"), on_event=listen, out="run")
    assert sorted(path.name for path in (tmp_path / "run").rglob("*")) == ["events.jsonl", "files", "result.json"]


def test_the_debug_trail_follows_a_run_without_its_words(play, caplog):
    caplog.set_level(logging.DEBUG, "sandloop")
    play(bash("echo private"), "Private.")
    trail = "\n".join(record.getMessage() for record in caplog.records if record.name.startswith("sandloop"))
    assert "sandbox has started" in trail and "call execute_bash" in trail and "finished as done" in trail
    assert "private" not in trail.lower()


def test_a_fault_of_ours_exits_3_without_a_traceback(scripted, tmp_path, monkeypatch, capsys):
    from sandloop.cli.main import main

    monkeypatch.setattr("sandloop.agent.loop._misfire", lambda reply: 1 / 0)
    monkeypatch.setattr("sys.argv", ["sandloop", "run", "Go.", "--mode=plain", f"-o{tmp_path}/r", *scripted("x").flags])
    with pytest.raises(SystemExit) as end:
        main()
    said = capsys.readouterr().err
    assert (end.value.code, "a fault of sandloop's own (ZeroDivisionError" in said, "Traceback" in said) == (
        3,
        True,
        False,
    )


def test_going_on_starts_from_the_history_as_a_full_context_left_it(play):
    too_long = failure(400, "This model's maximum context length is 9 tokens")
    first, before = play(bash("seq 2000"), bash("echo new"), too_long, "One.")
    _, after = play("Two.", continue_=first.folder)
    assert results_of(after) == results_of(before) and "[Cut, " in results_of(after)[0]


def test_the_keywords_are_the_declared_options():
    declared = set(options_of(*KINDS))
    assert {*RunOptions.__annotations__, "schema"} == declared
    assert set(SandboxOptions.__annotations__) == set(options_of(KINDS[1]))
    assert set(EvaluationOptions.__annotations__) == declared - {"mode", "keep", "publish"} | set(
        options_of(EvalSettings, DataSettings, Scoring)
    )
    of_training = declared - {"api_key", *NOT_FOR_TRAINING} | set(options_of(DataSettings, Scoring))
    assert set(TrainingOptions.__annotations__) == of_training
    shown = CliRunner().invoke(app, ["run", "--help"]).output
    assert "[default: 120]" in shown and "--tools FILE.py" in shown and "api-key" not in shown


def test_every_type_that_the_protocols_and_events_use_is_public():
    def named(hint):
        yield from [hint] if getattr(hint, "__module__", "").startswith("sandloop") and isinstance(hint, type) else ()
        for part in hint if isinstance(hint, list) else typing.get_args(hint):
            yield from named(part)

    todo, seen = [sandloop.Model, sandloop.Sandbox, sandloop.Result, sandloop.Summary, *named(sandloop.Event)], set()
    while todo:
        seen.add(kind := todo.pop())
        members = (getattr(kind, name, None) for name in dir(kind) if not name.startswith("_"))
        functions = [member.fget if isinstance(member, property) else member for member in members]
        hints = (typing.get_type_hints(each).values() for each in (kind, *filter(callable, functions)))
        todo += {found for each in hints for hint in each for found in named(hint)} - seen
    assert {kind.__name__ for kind in seen} <= set(sandloop.__all__) and len(seen) > 25


def test_a_script_that_never_closes_its_sandbox_still_ends():
    script = "import sandloop; held = sandloop.open_sandbox(); print(held.__enter__().run('echo hi').output)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "hi\n\n", "")


@pytest.mark.parametrize("option", [{"keep": True}, {"publish": 8000}])
def test_an_evaluation_refuses_what_is_for_a_single_run(option):
    with pytest.raises(sandloop.UsageError, match="is for a single run"):
        sandloop.evaluate("rows.jsonl", **option)
