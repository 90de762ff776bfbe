"""What it takes to start a Harbor task's episode and tear it down, here and with Harbor on Docker.

    scripts/setup-harbor
    .tools/harbor/bin/python -m benchmarks.harbor TASKS [NAME=ARCHIVE ...]

Each ARCHIVE, from `docker save`, stands for NAME in FROM on both sides. It needs `docker compose`. The images are built
first, and Harbor gets its own by name, so that it does not look at the Dockerfile again. Its containers have no
network, which only spares it time. The three take turns, and each runs one command.
"""

import asyncio
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import engines
from sandloop.agent.prompts import MACHINE
from sandloop.core.events import ignore
from sandloop.core.settings import SandboxSettings
from sandloop.tasks.harbor.folder import HarborTask
from sandloop.tasks.harbor.trial import Trial
from sandloop.tasks.sandboxes import Sandboxes
from sandloop.tasks.sources.harbor import task_folders


def docker(*arguments):
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout.strip()


async def ours(task, given):
    async with Sandboxes().for_trial(Trial(task, given), task.sandbox(given), ignore) as box:
        assert (await box.run("echo hi")).output == "hi\n"


async def harbors(task, image, scratch):
    from harbor.environments.docker.docker import DockerEnvironment
    from harbor.models.task.task import Task
    from harbor.models.trial.paths import TrialPaths

    config = Task(task.folder).config.environment.model_copy(update={"docker_image": image})
    (paths := TrialPaths(scratch)).mkdir()
    (scratch / "offline.yaml").write_text("services: {main: {network_mode: none}}")
    environment = DockerEnvironment(
        task.folder / "environment", image, "timed", paths, config, extra_docker_compose=[scratch / "offline.yaml"]
    )
    await environment.start(force_build=False)
    assert (await environment.exec("echo hi")).stdout == "hi\n"
    await environment.stop(delete=False)


async def bare_docker(image):
    name = docker("run", "--detach", "--network=none", image, "sh", "-c", "sleep infinity")
    assert docker("exec", name, "bash", "-c", "echo hi") == "hi"
    docker("rm", "--force", name)


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def main(folder, bases, scratch):
    for name, archive in (base.split("=") for base in bases):
        docker("tag", docker("load", "--quiet", "--input", archive).split()[-1], name)
    given, times = SandboxSettings(sandbox="bwrap", base_image=bases, folders=MACHINE.folders), []
    tasks = {f"task-{number}": HarborTask.read(path) for number, path in enumerate(task_folders(folder))}
    for image, task in tasks.items():
        docker("build", "--network=host", "--tag", image, str(task.folder / "environment"))
        await ours(task, given)
    for image, task in tasks.items():
        times.append(
            [await timed(work) for work in (ours(task, given), harbors(task, image, scratch), bare_docker(image))]
        )
        print(task.folder.name, *(f"{1000 * seconds:.0f} ms" for seconds in times[-1]), flush=True)
    here, harbor, bare = map(median, zip(*times, strict=True))
    print(f"Medians of {len(times)} tasks: sandloop {1000 * here:.0f} ms")
    for name, seconds in {"Harbor on Docker": harbor, "docker run, exec and rm": bare}.items():
        print(f"{name}: {1000 * seconds:.0f} ms, {seconds / here:.1f} times as long")


if __name__ == "__main__":
    os.environ |= {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    logging.disable(logging.INFO)
    with engines.docker() as variables, tempfile.TemporaryDirectory() as scratch:
        os.environ |= variables
        asyncio.run(main(Path(sys.argv[1]), tuple(sys.argv[2:]), Path(scratch)))
