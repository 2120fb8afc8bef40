import pytest

from tests.postgres import archive_at
from tests.scene import Bili


@pytest.fixture(scope="session")
def far_bili(tmp_path_factory):
    """bili on another machine."""
    with Bili(tmp_path_factory.mktemp("far")) as bili:
        yield bili


@pytest.fixture
def here(shared_bili):
    with archive_at(shared_bili.proxy.data) as archive:
        yield archive


@pytest.fixture
def there(far_bili):
    with archive_at(far_bili.proxy.data) as archive:
        yield archive


@pytest.fixture
def empty(tmp_path):
    with archive_at(tmp_path) as archive:
        yield archive
