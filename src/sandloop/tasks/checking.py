"""Runs with no model, which check the tasks themselves: the reference solution, and no work at all."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from sandloop.agent.tools.sandbox import describe
from sandloop.core.errors import SandboxError
from sandloop.core.events import Finished, Listener, Started
from sandloop.core.messages import Call, Reply, ToolResult, Usage, User
from sandloop.core.sandbox import Completed
from sandloop.core.text.screen import shown
from sandloop.core.toolbox import BASH
from sandloop.runs.folder import RunFolder
from sandloop.runs.options.settings import RunSettings
from sandloop.runs.recorder import Recorder
from sandloop.runs.session import TITLE_LENGTH
from sandloop.runs.start import Opening
from sandloop.sandbox.box import Box
from sandloop.sandbox.shell.pipes import bounded
from sandloop.store.run import FORMAT, Result
from sandloop.tasks.harbor.trial import Trial
from sandloop.tasks.job import Job
from sandloop.tasks.verifying import leave_answer

NO_MODEL = "none"


@asynccontextmanager
async def without_a_model(
    job: Job, settings: RunSettings, out: Path, opening: Opening, trial: Trial | None, on_event: Listener
) -> AsyncIterator[tuple[Result, Box | None]]:
    """As `attempted`. It leaves a run folder like any other."""
    async with AsyncExitStack() as stack:
        recorder = Recorder(stack.enter_context(closing(RunFolder(out))), on_event, None, one_of_many=True)
        recorded = settings.recorded() | {"model": NO_MODEL, "mode": job.mode}
        recorder.emit(Started(FORMAT, recorded, "", (), " ".join(job.text[:TITLE_LENGTH].split()), settings.edition))
        recorder.emit(User(job.text))
        box, failure = None, None
        try:
            if job.mode == "solution" and not (trial or job.solution):
                raise SandboxError("the row has no ground truth to stand as its solution")
            if job.is_graded_in_the_sandbox:
                recorder.box = box = await stack.enter_async_context(opening(settings.placed_sandbox, recorder.emit))
                if not trial:
                    await leave_answer(box, job.solution)
                elif job.mode == "solution":
                    await _solve(trial, box, recorder)
        except (SandboxError, OSError) as error:
            failure = str(error)
        await recorder.finish(Finished("error" if failure else "done", job.solution, 0, Usage(), 0, failure))
        assert recorder.result
        yield recorder.result, box


async def _solve(trial: Trial, box: Box, recorder: Recorder) -> None:
    command, done = await trial.solve(box)
    call = Call("solution", BASH, json.dumps({"command": command}))
    output = bounded(shown((done.stdout + done.stderr).decode(errors="replace")))
    told = describe(Completed(output, done.exit_code, done.timed_out), trial.task.config.agent.timeout_sec or 0)
    for event in (Reply(calls=(call,)), call, ToolResult(call.id, BASH, told, failed=bool(done.exit_code))):
        recorder.emit(event)
