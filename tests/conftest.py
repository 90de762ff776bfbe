from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Public test sets, which lie beside the checkout and are no part of it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test sets are not in ../shared/data")
    return folder
