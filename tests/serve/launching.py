"""Starts the real servers, and a real browser."""

import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def running(*arguments, cwd, env=None):
    """A command that serves. Gives the process, and the address that it announces."""
    command = [sys.executable, "-m", "sandloop", *map(str, arguments), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=cwd, env={**os.environ, **(env or {})}, text=True, **pipes) as process:
        said = []
        for line in process.stdout:
            said.append(line)
            if address := re.search(r"http://127\S+", line):
                break
        assert address, said
        reader = threading.Thread(target=lambda: said.extend(process.stdout))
        reader.start()
        try:
            yield process, address[0]
        finally:
            process.terminate()
            reader.join()
    assert "Traceback" not in "".join(said), "".join(said)


@contextmanager
def chromium():
    quiet = ["--disable-quic", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
