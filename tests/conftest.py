import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.bundles import toy_bundle

pytest_plugins = ["tests.support.brokers"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """A folder of third-party models and photos that the project does not ship."""
    if not (folder := os.environ.get("CASCADE_SHARED")):
        pytest.skip("set CASCADE_SHARED to a folder of reference models and photos")
    return Path(folder)


@pytest.fixture(scope="session")
def bundle_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "toy.cascade"
    toy_bundle().save(path)
    return path
