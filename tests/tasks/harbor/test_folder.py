import pytest

from sandloop.core.errors import UsageError
from sandloop.core.settings import SandboxSettings
from sandloop.evals.plan import plan_from
from sandloop.tasks.harbor.folder import HarborTask
from sandloop.tasks.sources import harbor

REFUSED = {
    "several steps": {"task.toml": "[[steps]]\nname = 'one'"},
    "a separate environment": {"task.toml": "[verifier.environment]"},
    "separate environment": {"task.toml": "verifier.environment_mode = 'separate'"},
    "a GPU": {"task.toml": "environment.gpus = 1"},
    "a TPU": {"task.toml": "environment.tpu = {type = 'v4'}"},
    "MCP servers": {"task.toml": "[[environment.mcp_servers]]\nname = 'a'"},
    "windows": {"task.toml": "environment.os = 'Windows'"},
    "environment/Dockerfile, line 2, ONBUILD": {"environment/Dockerfile": "FROM base\nONBUILD RUN true"},
    "no environment/Dockerfile": {"environment/Dockerfile": None},
    "no tests/test.sh": {"tests/test.sh": None},
    "line endings": {"tests/test.sh": "#!/bin/bash\r\ntrue\r\n"},
    "no task.toml": {"task.toml": None},
    "instruction.md is empty": {"instruction.md": "# canary\n"},
    "not UTF-8": {"instruction.md": b"\xe9t\xe9"},
    "not valid TOML": {"task.toml": "[agent"},
    "agent.timeout_sec in its task.toml": {"task.toml": "agent.timeout_sec = 'soon'"},
    "environment.memory in its task.toml": {"task.toml": "environment.memory = 'lots'"},
    "is not the name of an image": {"task.toml": "environment.docker_image = '/'"},
}


def plan(folder, **options):
    return plan_from(folder, **{"modes": "solution", **options})


def test_what_cannot_be_played_is_refused_by_name_and_the_rest_is_planned(make, tmp_path):
    for number, files in enumerate(REFUSED.values()):
        make(f"t{number:02}", files)
    make("nested/fine", {"task.toml": "unknown = 1\n[environment]\ngpus = 0\nmcp_servers = []"})
    suite = plan(tmp_path / "tasks").tasks.suite
    assert [row.id for row in suite.rows] == ["nested/fine"]
    assert [
        (cause, said) for cause, said in zip(REFUSED, suite.refused.values(), strict=True) if cause not in said
    ] == []
    with pytest.raises(UsageError, match=r"no task in .* can be run. t00: it needs several steps"):
        plan(tmp_path / "tasks/t00")


@pytest.mark.parametrize("name", ["instruction.md", "environment"])
def test_a_link_cannot_bring_a_file_of_the_host_into_a_task(make, tmp_path, name):
    outside = make("outside")
    (make("linked", {"instruction.md" if "." in name else "environment/Dockerfile": None}) / name).symlink_to(
        outside / name
    )
    assert "leads out of its folder" in plan(tmp_path / "tasks").tasks.suite.refused["linked"]


def test_a_second_user_is_refused_where_there_is_none(make, tmp_path, monkeypatch):
    async def lack(settings):
        return "there are no subordinate ids"

    monkeypatch.setattr(harbor, "lack_of_users", lack)
    make("agent", {"task.toml": "agent.user = 'ada'"})
    make("image", {"environment/Dockerfile": "FROM base\nUSER ada"})
    make("back", {"environment/Dockerfile": "FROM base\nUSER ada\nUSER root", "task.toml": "verifier.user = 0"})
    said = "it needs the user ada, and there are no subordinate ids"
    assert plan(tmp_path / "tasks").tasks.suite.refused == {"agent": said, "image": said}


def test_files_as_windows_saves_them_read_the_same(make):
    config, instruction = "[environment]\nmemory = '2G'\nnetwork_mode = 'No-Network'\n", "One.\nTwo.\n"
    saved = {"task.toml": config, "instruction.md": instruction}
    task = HarborTask.read(make("a", {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in saved.items()}))
    terms = task.sandbox(SandboxSettings()).terms
    assert (task.instruction(), terms.memory, terms.hosts) == ("One.\nTwo.", 2**31, ())


def test_a_task_is_known_by_its_content(make):
    same, changed = make("b", {"README.md": "Notes."}), make("c", {"tests/data.txt": "more"})
    assert HarborTask.read(make("a")).digest == HarborTask.read(same).digest != HarborTask.read(changed).digest


def test_options_that_do_not_fit_are_refused(make, tmp_path):
    folder = make("a")
    unfit = {"plain mode": {"modes": "plain"}, "--base-image": {"image": "a:1"}, "no ground truth": {"scorer": "exact"}}
    for message, options in {**unfit, "would show": {"inputs": [folder]}}.items():
        with pytest.raises(UsageError, match=message):
            plan(folder, **options)
    (tmp_path / "old/a").mkdir(parents=True)
    (tmp_path / "old/a/task.yaml").touch()
    with pytest.raises(UsageError, match="harbor task migrate"):
        plan(tmp_path / "old")
