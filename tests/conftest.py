import pytest

pytest.register_assert_rewrite("tests.clients", "tests.scene")

from bili_mitm.simulator import Simulator  # noqa: E402
from tests import clients  # noqa: E402
from tests.scene import WINDOW, Bili, Scene, Script  # noqa: E402


@pytest.fixture(scope="session")
def shared_bili(tmp_path_factory):
    with Bili(tmp_path_factory.mktemp("bili")) as bili:
        yield bili


@pytest.fixture
def start_bili(tmp_path):
    started = []

    def start(**options):
        started.append(Bili(tmp_path, **options))
        return started[-1]

    yield start
    for bili in started:
        bili.proxy.stop()


@pytest.fixture
def strict():
    """A simulator that must have rejected nothing, unless the test takes its rejections away."""
    with Simulator(Script(), window=WINDOW) as simulator:
        yield simulator
    assert simulator.rejections == []


@pytest.fixture(params=clients.WIRES)
def wire(request):
    return request.param


@pytest.fixture(params=clients.WIRES + clients.DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
def stream():
    return True


@pytest.fixture
def scene(shared_bili, strict, wire, stream):
    log = shared_bili.proxy.data / "bili.log"
    before = log.stat().st_size if log.exists() else 0
    yield Scene(shared_bili, strict, wire, stream)
    assert "Traceback" not in (logged := log.read_text()[before:]), logged
