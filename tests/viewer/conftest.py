"""Each file of browser tests defines `root`, and shares one server and one browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect

from tests.evals.conftest import data, out, run
from tests.serve.launching import chromium, running

__all__ = ["data", "out", "run"]

PATIENCE = 60_000  # Milliseconds.
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def url(root):
    with running("view", ".", cwd=root) as (_, url):
        yield url


@pytest.fixture(scope="module")
def context(root):
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1100, "height": 800})
        context.set_default_timeout(PATIENCE)
        yield context


@pytest.fixture
def page(context):
    """One tab serves all, since a new one takes long. No script of the viewer's may fail in it."""
    page, errors = context.pages[0] if context.pages else context.new_page(), []
    page.set_viewport_size({"width": 1100, "height": 800})
    page.on("pageerror", note := lambda error: errors.append(error))
    yield page
    page.remove_listener("pageerror", note)
    assert errors == []
