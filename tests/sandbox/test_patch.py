import subprocess

import pytest

from sandloop.core.settings import SandboxSettings
from sandloop.sandbox import apply_command, open_sandbox


async def patch_after(command, *inputs, on_event=lambda event: None):
    async with open_sandbox(SandboxSettings(inputs), on_event) as box:
        done = await box.run(f"cd input; {command}")
        assert done.exit_code == 0, done.output
        return await box.input_patch()


async def seen_after(patch, command, *inputs):
    async with open_sandbox(SandboxSettings(inputs)) as box:
        await box.apply_input_patch(patch)
        return (await box.run(f"cd input; {command}")).output


async def test_running_and_committing_a_program_changes_nothing(lay):
    command = "cd app; python3 -m compileall -q . && git init -q && git add . && git commit -qm first"
    assert await patch_after(command, lay("app", {"main.py": ""})) == b""


async def test_an_input_that_was_renamed_is_not_lost(lay):
    given = lay("in", {"a.txt": "text\n"}) / "a.txt"
    assert await seen_after(await patch_after("mv a.txt b.txt", given), "ls; cat *", given) == "b.txt\ntext\n"


async def test_files_that_have_their_changes_already_are_passed_over(lay):
    app = lay("app", {"lock": "old\n", "main": "old\n"})
    patch = await patch_after("cd app; echo new | tee lock main made", app)
    lay("app", {"lock": "new\n", "made": "new\n"})
    assert await seen_after(patch, "cat app/*", app) == "new\n" * 3


async def test_a_huge_file_is_named_and_left_out(lay, monkeypatch):
    monkeypatch.setattr("sandloop.sandbox.patch.FILE_BYTES", 100)
    events, app = [], lay("app", {"shrinks": "x" * 101, "small": ""})
    patch = await patch_after("cd app; echo 1 | tee shrinks small; seq 99 >new", app, on_event=events.append)
    assert patch.count(b"diff --git") == patch.count(b"+++ b/small") == 1
    assert events[-1].text.endswith("not in changes.patch: app/new, app/shrinks")


@pytest.mark.parametrize("repository", [None, "top", "top/my app"])
@pytest.mark.parametrize("given", ["top/my app", "top/my app/a"])
def test_the_command_applies_a_patch_wherever_the_input_lies(lay, tmp_path, repository, given):
    lay(".", {"top/my app/a": "old\n", "p": "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n"})
    if repository:
        subprocess.run(["git", "init", "-q", tmp_path / repository], check=True)
    subprocess.run(apply_command(tmp_path / "p", [tmp_path / given]), shell=True, check=True)
    assert (tmp_path / "top/my app/a").read_text() == "new\n"
