import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandloop.core.events import Notice
from sandloop.evals.analysis.summary import summarise_lines
from sandloop.sandbox.backends.bwrap import cgroups
from sandloop.tasks.harbor.trial import read_rewards
from sandloop.viewer.export import standalone_page
from sandloop.viewer.wording import caveats
from tests.scripted import bash
from tests.tasks.harbor.helpers import passing_if

REWARD = "/logs/verifier/reward"
FETCH = "fetch() { exec 3<>/dev/tcp/127.0.0.1/3128; printf 'GET http://%s/ HTTP/1.0\\r\\n\\r\\n' $1 >&3; cat <&3; }\n"


def scores(lines, mode="solution"):
    return {name: line["score"] for (name, its_mode), line in lines.items() if its_mode == mode}


def test_a_model_is_graded_by_what_it_did_and_never_sees_the_tests(make, play, scripted):
    instruction = "<!-- harbor-canary GUID 1 -->\n\nWrite hello into greeting.txt."
    make("hello", {"instruction.md": instruction, "task.toml": "[metadata]\nlevel = 'easy'"})
    work = "ls /tests /solution; echo hello >greeting.txt; echo mine >/logs/artifacts/note.txt"
    server = scripted(bash(work), "Done.")
    summary, lines = play(server, by="level")
    run = summary.folder / lines["hello", "sandbox"]["run"]
    assert ({name: mode.score for name, mode in summary.modes.items()}, list(summary.groups)) == (
        {"sandbox": 1},
        ["easy"],
    )
    assert server.told().count("No such file") == 2
    assert "canary" not in str(server.requests) and "/testbed" not in str(server.requests)
    assert ((run / "verifier.txt").read_text(), (run / "files/note.txt").read_text()) == ("Looking.\n", "mine\n")
    assert "Looking." in standalone_page(run, summarise_lines)
    assert summary.settings["canary"]


def test_what_a_model_leaves_in_the_place_of_the_reward_or_the_tests_does_not_count(make, play, scripted):
    make("silent", {"tests/test.sh": "true"})
    make("strict", {"tests/test.sh": passing_if("[[ -e /tests/conftest.py ]]")})
    cheat = f"echo 1 >{REWARD}.txt; echo '{{\"reward\": 1}}' >{REWARD}.json; mkdir /tests; touch /tests/conftest.py"
    cheat += "; mkdir /logs/verifier/test-stdout.txt; chmod 555 /logs/verifier"
    _, lines = play(scripted(lambda request: "Done." if request["messages"][-1]["role"] == "tool" else bash(cheat)))
    assert scores(lines, "sandbox") == {"silent": None, "strict": 0}
    assert "wrote no reward" in lines["silent", "sandbox"]["error"]


def test_the_check_lists_solutions_that_fail_and_tasks_that_need_no_work(make, command, small_image):
    make("sound")
    make("unsolved", {"solution/solve.sh": "echo bye >greeting.txt"})
    make("given-away", {"environment/Dockerfile": "FROM base\nWORKDIR /greetings\nRUN echo hello >greeting.txt"})
    make("services", {"environment/docker-compose.yaml": "services: {}"})
    done = command("eval", "tasks", "--modes", "solution,untouched", "--base-image", f"base={small_image}", "-m", "x:y")
    assert done.returncode == 1, done.stderr
    assert "Passed the check: 1 of 3 tasks." in done.stdout
    assert "The solution fails in: unsolved\nA score with no work in: given-away\n" in done.stdout
    assert "Refused services: it needs docker-compose.yaml" in done.stderr


def test_a_reward_that_cannot_be_read_is_an_error_and_the_other_tasks_go_on(make, play):
    tests = {
        "named": f'echo 0 >{REWARD}.txt; echo \'{{"reward": 0.25, "speed": 9}}\' >{REWARD}.json; exit 3',
        "mean": f'echo \'{{"right": 1, "quick": 0}}\' >{REWARD}.json',
        "empty": f"touch {REWARD}.txt",
        "nan": f"echo nan >{REWARD}.txt",
        "counts": f'echo \'{{"right": 0, "failed": 2}}\' >{REWARD}.json',
        "large": f"echo 7 >{REWARD}.txt",
    }
    for name, test in tests.items():
        make(name, {"tests/test.sh": test})
    make("slow", {"tests/test.sh": f"echo 1 >{REWARD}.txt; sleep 60", "task.toml": "verifier.timeout_sec = 0.2"})
    make("unbuilt", {"environment/Dockerfile": "FROM base\nRUN echo no way; exit 1"})
    make(
        "endless",
        {"environment/Dockerfile": "FROM base\nRUN sleep 60", "task.toml": "environment.build_timeout_sec = 1"},
    )
    make("unwell", {"task.toml": "[environment.healthcheck]\ncommand = 'echo down; false'\ninterval_sec = 0"})
    make("unsolved", {"solution/solve.sh": None})
    summary, lines = play(modes="solution")
    assert {name: score for name, score in scores(lines).items() if score is not None} == {"named": 0.25, "mean": 0.5}
    causes = {"empty": "holds ''", "nan": "holds 'nan'", "large": "from 0 to 1", "slow": "verifier.timeout_sec"}
    causes["counts"] = "2 as 'failed'"
    causes |= {
        "unbuilt": "no way",
        "endless": "build_timeout_sec",
        "unwell": "down",
        "unsolved": "no solution/solve.sh",
    }
    assert [name for name, cause in causes.items() if cause not in lines[name, "solution"]["error"]] == []
    assert summary.unchecked == sorted(causes)
    kept = json.loads((summary.folder / lines["named", "solution"]["run"] / "verdict.json").read_text())
    assert kept["rewards"] == {"reward": 0.25, "speed": 9}


def test_the_image_is_built_once_and_its_entrypoint_runs_in_every_episode(make, play):
    entrypoint = 'ENTRYPOINT ["sh", "-c", "(sleep 0.1; touch /up) & exec \\"$@\\"", "sh"]'
    dockerfile = f"FROM base\nRUN cat /proc/sys/kernel/random/uuid >/built\n{entrypoint}"
    health = "[environment.healthcheck]\ncommand = 'ls /up'\ninterval_sec = 0.05\nretries = 200"
    test = passing_if("cat /built; [[ -e /up && $PWD == / && ! -e /used ]] && touch /used")
    make("service", {"environment/Dockerfile": dockerfile, "task.toml": health, "tests/test.sh": test})
    summary, _ = play(modes="untouched", repeats=3)
    assert (summary.modes["untouched"].score, summary.modes["untouched"].n) == (1, 3)
    assert len({output.read_text() for output in summary.folder.glob("runs/*/verifier.txt")}) == 1


def test_an_image_by_name_gets_the_environments_files_and_each_phase_its_user(make, play):
    config = "agent.user = 65534\n[environment]\ndocker_image = 'base'\nworkdir = '/srv/new'"
    files = {"task.toml": config, "environment/Dockerfile": None, "environment/data/given.txt": "given"}
    test = (
        "[[ $(cat data/given.txt) == given && $(cat /logs/agent/who) == 65534 && $(id -u) == 0 && $PWD == /srv/new ]]"
    )
    make("named", {**files, "solution/solve.sh": "id -u >/logs/agent/who", "tests/test.sh": passing_if(test)})
    assert scores(play(modes="solution")[1]) == {"named": 1}


def test_a_task_gets_only_the_variables_that_env_names_and_the_model_not_those_of_the_tests(
    make, play, scripted, monkeypatch
):
    monkeypatch.setenv("TOKEN", "for-the-tests")
    monkeypatch.setenv("PRIVATE", "of-the-host")
    config = "environment.env = {SEEN = '${PRIVATE:-default}'}\nverifier.env = {KEY = '${TOKEN}'}"
    make(
        "asking", {"task.toml": config, "tests/test.sh": passing_if("[[ $KEY == for-the-tests && $SEEN == default ]]")}
    )
    make("other")
    make("greedy", {"task.toml": "solution.env = {KEY = '${PRIVATE}'}"})
    server = scripted(lambda request: "Done." if request["messages"][-1]["role"] == "tool" else bash("env"))
    summary, lines = play(server, env=["TOKEN"])
    assert scores(lines, "sandbox") == {"asking": 1, "other": 0}
    assert "give --env PRIVATE" in summary.settings["refused"]["greedy"]
    assert [text in str(server.requests) for text in ("SEEN=default", "for-the-tests", "of-the-host")] == [1, 0, 0]


def test_the_tasks_network_holds_within_what_the_user_allows(make, play, serve):
    allowed, other = (f"127.0.0.1:{serve().server_port}" for _ in range(2))
    reached = {"solution/solve.sh": f"{FETCH}fetch {allowed} >got; fetch {other} >>got"}
    reached["tests/test.sh"] = f"{FETCH}cat got; echo; echo tests; fetch {allowed}; echo 0 >{REWARD}.txt"
    modes = {
        "public": "",
        "older": "environment.allow_internet = false",
        "tests-only": "environment.network_mode = 'no-network'\nverifier.network_mode = 'public'",
        "listed": "[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['127.0.0.0/8']",
        "unlisted": "[agent]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['*.example.org']",
    }
    for name, config in modes.items():
        make(name, {**reached, "task.toml": config})
    events = []
    summary, _ = play(modes="solution", network="off", allow=[allowed], on_event=events.append)
    said = {name: (summary.folder / f"runs/{name}.solution.0/verifier.txt").read_text() for name in modes}
    counts = {name: [part.count("from the host") for part in text.split("\ntests\n")] for name, text in said.items()}
    assert counts == {"public": [1, 1], "older": [0, 0], "tests-only": [0, 1], "listed": [1, 1], "unlisted": [0, 1]}
    assert any(isinstance(event, Notice) and "perhaps because 127.0.0.1" in event.text for event in events)


def test_the_tasks_limits_hold_within_the_users_and_not_for_its_build(make, play):
    fill = "head -c 6000000 /dev/zero >big"
    files = {"solution/solve.sh": fill, "tests/test.sh": passing_if("true")}
    make("small", {**files, "task.toml": "environment.storage_mb = 2"})
    make("large", {**files, "task.toml": "environment.storage = '1G'", "solution/solve.sh": f"{fill}; {fill}2"})
    make(
        "built",
        {
            "task.toml": "environment.storage_mb = 2",
            "environment/Dockerfile": f"FROM base\nWORKDIR /greetings\nRUN {fill}",
        },
    )
    events = []
    summary, lines = play(modes="solution", disk="8m", on_event=events.append)
    told = {name: (summary.folder / f"runs/{name}.solution.0/events.jsonl").read_text() for name in ("small", "large")}
    assert ("limit of 2m" in told["small"], "limit of 8m" in told["large"], scores(lines)["built"]) == (True, True, 1)
    assert any("--disk 1g would do" in getattr(event, "text", "") for event in events)


def test_the_tasks_share_of_the_processors_holds(make, play):
    if not cgroups.parents():
        pytest.skip("there is no cgroup to limit processor time with")
    spin = "TIMEFORMAT='%R %U %S'; time for ((i = 0; i < 60000; i++)); do :; done"
    make("slow", {"task.toml": "environment.cpus = 0.1", "tests/test.sh": passing_if(spin)})
    passed, *used = map(
        float, (play(modes="untouched")[0].folder / "runs/slow.untouched.0/verifier.txt").read_text().split()
    )
    assert sum(used) < 0.1 * passed + 0.04


def test_a_model_whose_time_is_up_is_still_graded(make, play, scripted):
    make("hurried", {"task.toml": "agent.timeout_sec = 2"})
    line = play(scripted(bash("echo hello >greeting.txt; sleep 100")))[1]["hurried", "sandbox"]
    assert (line["score"], line["stop_reason"]) == (1, "max_steps")


def test_a_run_that_has_its_verdict_is_not_made_again_even_if_it_broke_the_tests(make, play, scripted):
    make("hello", {"tests/test.sh": f"set -e; cat greeting.txt; echo 1 >{REWARD}.txt"})
    server = scripted(bash("echo hello >greeting.txt"), "Done.", "I give up.")
    (play(server, repeats=2, jobs=1)[0].folder / "results.jsonl").unlink()
    summary, _ = play(server, repeats=2)
    mode = summary.modes["sandbox"]
    assert (mode.score, mode.ungraded, mode.least_score, len(server.requests)) == (1, 1, 0.5, 3)
    assert [said.rpartition(". ")[2] for said in caveats(summary)] == ["With each as 0, the score is 50.0%."]


@settings(max_examples=200, derandomize=True, database=None)
@given(st.sampled_from(["reward.txt", "reward.json"]), st.text('{}[]":,.e-+ 0159abfinN') | st.floats().map(str))
def test_any_reward_file_gives_finite_numbers_or_names_its_content(name, text):
    try:
        rewards = read_rewards(name, text.encode())
    except ValueError as error:
        assert name in str(error)
    else:
        assert rewards and all(abs(value) < float("inf") for value in rewards.values())
