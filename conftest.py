import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """Other people's measurements and reference answers, which the project does not ship."""
    folder = os.environ.get("SVPEN_TEST_DATA")
    if not folder:
        pytest.skip("set SVPEN_TEST_DATA to the folder of reference data")
    return Path(folder).resolve()
