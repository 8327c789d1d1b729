from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def dials():
    return Path(__file__).with_name("dials.py")
