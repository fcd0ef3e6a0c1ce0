import pytest

from tests.support.devices import Site


@pytest.fixture
def site(broker, tmp_path):
    with Site(broker, tmp_path) as running:
        yield running
