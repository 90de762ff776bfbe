"""The official client against the real server."""

import asyncio
import json
import os
import sys

import atif
from mcp import Client, StdioServerParameters

from sandloop.integrations.atif import trajectory_json


def connect(folder, *arguments):
    arguments = ["-m", "sandloop", "mcp", *arguments]
    return Client(StdioServerParameters(command=sys.executable, args=arguments, cwd=folder, env=dict(os.environ)))


async def test_the_tools_share_one_sandbox_and_files_come_out_after_each_call(tmp_path):
    (tmp_path / "app/tests").mkdir(parents=True)
    (tmp_path / "app/tests/a.py").write_text("kept\n")
    (tmp_path / "policy.yaml").write_text("protect: [input/app/tests]\n")
    async with connect(tmp_path, "-i", "app", "-o", "out", "--policy", "policy.yaml", "--network", "off") as client:

        async def bash(command):
            return await client.call_tool("execute_bash", {"command": command})

        assert [tool.name for tool in (await client.list_tools()).tools] == ["execute_bash", "str_replace_editor"]
        assert (await bash("cd output; A=7; rm -r ../input/app/tests")).is_error
        await client.call_tool("str_replace_editor", {"command": "create", "path": "output/b.txt", "file_text": "b\n"})
        assert (await bash("cat b.txt ../input/app/tests/a.py; echo $A")).content[0].text == "b\nkept\n7"
        assert (tmp_path / "out/files/b.txt").read_text() == "b\n"

        await bash("printf GIF89a > c.gif")
        viewed = await client.call_tool("str_replace_editor", {"command": "view", "path": "output/c.gif"})
        assert viewed.content[1].mime_type == "image/gif"

        reports = asyncio.Queue()
        command = {"command": r"touch d.txt; printf 'one\n10%%\r20%%'; sleep 999"}
        calling = asyncio.create_task(
            client.call_tool("execute_bash", command, progress_callback=lambda *report: reports.put(report))
        )
        while (report := await reports.get())[2] != "20%":
            pass
        assert (await reports.get())[0] > report[0]
        calling.cancel()
        assert (await bash("echo $A; pgrep -c sleep; true")).content[0].text == "7\n0"
        assert "The client cancelled this call." in (tmp_path / "out/events.jsonl").read_text()
        assert (await client.call_tool("execute_bash", {})).is_error
    assert json.loads((tmp_path / "out/result.json").read_text())["files"] == ["b.txt", "c.gif", "d.txt"]
    assert len(atif.Trajectory.model_validate_json(trajectory_json(tmp_path / "out")).steps) == 9


def test_rules_that_need_the_models_words_are_refused(command, tmp_path):
    (tmp_path / "policy.yaml").write_text("ban: [skip it]\n")
    done = command("mcp", "--policy", "policy.yaml")
    assert (done.returncode, done.stdout, "only `protect`" in done.stderr) == (2, "", True)


async def test_a_client_can_start_the_server_again_with_the_same_out(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/events.jsonl").write_text("earlier")
    async with connect(tmp_path, "-o", "out", "--network", "off") as client:
        await client.call_tool("execute_bash", {"command": "echo b > output/b.txt"})
    assert [(tmp_path / name).read_text() for name in ("out/events.jsonl", "out-2/files/b.txt")] == ["earlier", "b\n"]


async def test_it_works_in_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    async with connect("/proc", "--network", "off") as client:
        await client.call_tool("execute_bash", {"command": "echo 1 >output/a"})
    assert [path.read_text() for path in tmp_path.glob("sandloop/runs/*/files/a")] == ["1\n"]
