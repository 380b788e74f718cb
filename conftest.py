"""Set-up for the repository's own tests. Users need none of it."""

from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED = Path(__file__).parent.parent / "shared"


def _shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"../shared/{name} is not beside this clone")
    return SHARED / name


@pytest.fixture(scope="session")
def captures():
    """Output of real machines, which is read in place and never copied here."""
    return _shared_folder("captures")


@pytest.fixture(scope="session")
def reference():
    """Published results that the floors are tested against."""
    return _shared_folder("reference")
