"""What every kind of sandbox has to do. `test_ordinary_user.py` runs all of it again without root."""

import pytest_asyncio


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def lasting_box(start):
    async with start() as box:
        yield box


@pytest_asyncio.fixture(loop_scope="module")
async def box(lasting_box):
    """One sandbox for a whole file of tests, since containers take a second to start."""
    await lasting_box.run("cd /testbed; chmod -R u+rwx .; rm -rf ./*; mkdir input output")
    return lasting_box
