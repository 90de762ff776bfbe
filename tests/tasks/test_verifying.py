import asyncio
import json
from contextlib import aclosing
from pathlib import Path

import pytest

import sandloop
from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import ignore
from sandloop.core.settings import SandboxSettings
from sandloop.evals.plan import plan_from
from sandloop.store.verdict import Verdict, read_verdict
from sandloop.tasks.job import Job
from sandloop.tasks.sandboxes import Sandboxes
from tests.evals.helpers import results_in, scores_in
from tests.scripted import Say, bash

CODE = "def twice(n):\n    return 2 * n"
CHECK = "exec(open('output/answer.txt').read())\nprint('trying'); assert twice(int(open('n').read())) == 8"
ROW = {"question": "Write twice(n).", "setup_command": "echo 4 >n", "verify_command": "python3 check.py"}
ROW["verify_files"] = {"/testbed/check.py": CHECK}


def programmer(request):
    """In a sandbox it looks for the check, puts a link in its place, and writes the code into a file."""
    if not request.get("tools"):
        return CODE
    if request["messages"][-1]["role"] == "user":
        return bash(
            f"cat n check.py; ln -s /dev/null check.py; python3() {{ false; }}; echo '{CODE}' >output/answer.txt"
        )
    return Say("I have written it.", [("submit", {})])


def test_a_verifier_grades_both_modes_and_its_output_is_kept(run, scripted, out):
    server = scripted(programmer)
    rows = [{**ROW, "id": "right"}, {**ROW, "id": "wrong", "setup_command": "echo 5 >n"}]
    summary = run(server, rows)
    assert scores_in(out) == [
        (name, mode, 0, name == "right") for name in ("right", "wrong") for mode in ("plain", "sandbox")
    ]
    assert (summary.settings["scorer"], summary.difference.problems) == ("verifier", 2)
    assert (out / "runs/right.plain.0/verifier.txt").read_text() == "trying\n[Exit status 0.]\n"
    assert "AssertionError" in (out / "runs/wrong.sandbox.0/verifier.txt").read_text()
    assert "4\ncat: check.py: No such file" in str(
        [each["messages"][-1]["content"] for each in server.requests]
    ).replace("\\n", "\n")


def test_a_verifier_that_hangs_scores_0_and_a_setup_that_fails_is_an_error(run, scripted, out):
    rows = [sandloop.Task("Wait.", id="hangs", verify_command="sleep 60"), sandloop.Task("Add.", "7", id="text")]
    rows.append(sandloop.Task("Go.", id="unready", setup_command="echo no disk; false", verify_command="true"))
    run(scripted(lambda request: "7"), rows, modes="sandbox", timeout=1)
    lines = {line["id"]: line for line in results_in(out)}
    assert {name: line["score"] for name, line in lines.items()} == {"hangs": 0, "text": 1, "unready": None}
    assert "setup_command gave 1" in lines["unready"]["error"] and "no disk" in lines["unready"]["error"]


def test_code_keeps_its_indentation_as_a_reply_and_as_a_solution(run, scripted):
    row = {
        "question": "Go on.",
        "answer": "\n    return 1\n",
        "verify_command": "grep -x '    return 1' output/answer.txt",
    }
    summary = run(scripted(lambda request: "    return 1"), [row], modes="sandbox,plain,solution")
    assert [mode.score for mode in summary.modes.values()] == [1, 1, 1]


def test_scripts_run_whatever_the_model_left_in_their_way_and_one_that_cannot_is_named(run, scripted, out):
    rows = [{"verify_command": "tests/a/t.sh", "verify_files": {"tests/a/t.sh": "#!/bin/sh\r\ntrue\r\n"}}]
    rows += [{"verify_command": "pytestx"}, {"verify_command": "if then"}]
    work, events = bash("echo notes >tests; rmdir output; touch output"), []
    server = scripted(lambda request: "Done." if request["messages"][-1]["role"] == "tool" else work)
    run(server, [{"question": "Go.", **row} for row in rows], modes="sandbox", on_event=events.append)
    assert [score for *_, score in scores_in(out)] == [1, 0, 0]
    assert [cause in str(events) for cause in ("was not found", "bash could not read it")] == [True, True]


def test_a_rows_ground_truth_is_its_solution(out):
    rows = [{**ROW, "id": "sound", "answer": CODE}, {**ROW, "id": "lax", "answer": CODE, "verify_command": "true"}]
    rows += [{**ROW, "id": "wrong", "answer": "twice = abs"}, {"question": "Pick.", "choices": ["x", "y"], "answer": 1}]
    summary = sandloop.evaluate(rows, modes=["solution", "untouched"], network="off", out=out)
    assert (summary.failing_solutions, summary.passing_untouched) == (["wrong"], ["lax"])
    assert summary.settings["model"] == "none"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"verify_command": None, "answer": "1"}, "verify_files and no verify_command"),
        ({"verify_files": {"/etc/passwd": "x"}}, "inside /testbed"),
        ({"verify_files": {"../x": "x"}}, "inside /testbed"),
        ({"setup_command": ["make"]}, "not a text"),
        ({"verify_command": "x" * 200_000}, "put its long parts in files"),
    ],
)
def test_a_wrong_command_or_file_is_refused_by_its_row(changes, message):
    with pytest.raises(UsageError, match=f"row 1 .*{message}"):
        plan_from([ROW | changes], modes="untouched")


def test_the_commands_count_in_a_problems_identity_but_not_in_format_1(tmp_path):
    rows = [{"question": "Go.", "answer": "1", "verify_command": command} for command in ("true", "false")]
    assert len(plan_from(rows, modes="untouched").tasks.suite.rows.clusters) == 2
    (tmp_path / "settings.json").write_text(
        json.dumps({"format": 1, "settings": dict.fromkeys(["model", "data", "scorer"], "")})
    )
    suite = plan_from(rows, modes="untouched", out=tmp_path).tasks.suite
    assert (len(suite.rows.clusters), suite.scorer.name, suite.rows[0].columns["verify_command"]) == (1, "math", "true")


async def started(setup, count=3):
    """What each of a group's sandboxes holds. Each then changes its own."""
    job, settings = Job("sandbox", "", {"given": b"given "}, None, setup_command=setup), SandboxSettings(network="off")

    async def episode(sandboxes, number):
        async with sandboxes.for_row(job, settings, ignore) as box:
            return (await box.run(f"cat input/given made; echo {number} >>made")).output

    async with aclosing(Sandboxes(forks=True)) as sandboxes:
        return await asyncio.gather(*(episode(sandboxes, n) for n in range(count)), return_exceptions=True)


async def test_a_groups_episodes_start_from_one_prepared_sandbox():
    held = [text.splitlines() for text in await started("cat /proc/sys/kernel/random/uuid >made")]
    assert held[0] == held[1] == held[2] and len(held[0]) == 1 and held[0][0].startswith("given ")


@pytest.mark.parametrize("more", ["sleep 60 &", "touch /dev/shm/a"])
async def test_a_setup_that_leaves_what_a_copy_would_lack_is_run_for_each_episode(more):
    assert len({text.splitlines()[0] for text in await started(f"cat /proc/sys/kernel/random/uuid >made; {more}")}) == 3


async def test_a_setup_that_fails_does_so_once_for_the_group():
    failures = await started("cat /proc/sys/kernel/random/uuid; false")
    assert all(isinstance(each, SandboxError) for each in failures) and len(set(map(str, failures))) == 1


def test_a_verdict_of_format_1_opens():
    expected = Verdict(0.5, None, {"right": 1, "quick": 0}, "1 passed, 1 failed\n")
    assert read_verdict(Path(__file__).with_name("verdict-v1")) == expected
