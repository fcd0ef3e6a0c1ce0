import pytest

from tests.support.devices import Site


@pytest.fixture
def site(broker, tmp_path):
    with Site(broker, tmp_path) as running:
        yield running


@pytest.fixture
def any_site(any_broker, tmp_path):
    with Site(any_broker, tmp_path) as running:
        yield running
