import pytest

from tests.support.operators import Office


@pytest.fixture
def office(broker, tmp_path):
    with Office(broker, tmp_path) as running:
        yield running
