import os

import pytest

pytest.register_assert_rewrite("tests.clients", "tests.scene")

from bili_mitm.simulator import Simulator  # noqa: E402
from tests import clients, postgres  # noqa: E402
from tests.proxy.transport.servers import Company  # noqa: E402
from tests.scene import WINDOW, Bili, Scene, Script  # noqa: E402


def pytest_configure():
    """No test may reach a database of the developer's."""
    for variable in ("BILI_DATABASE_URL", "BILI_TENANT"):
        os.environ.pop(variable, None)
    if postgres.IN_PLACE_OF_SQLITE and not postgres.programs():
        raise pytest.UsageError(postgres.MISSING)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_on_other_wires"):
            wire = item.callspec.params.get("wire") or item.callspec.params["dialect"]
            if wire.__name__ != "Anthropic":
                item.add_marker(pytest.mark.slow)
    # The benchmark's test mostly waits, for two minutes. Begun last, it would add those to the run.
    items.sort(key=lambda item: item.path.name != "test_benchmark.py")


def pytest_runtest_setup(item):
    if postgres.IN_PLACE_OF_SQLITE and item.get_closest_marker("sqlite"):
        pytest.skip("it is about SQLite's files")


def pytest_terminal_summary(terminalreporter):
    if skipped := sum(postgres.MISSING in str(report.longrepr) for report in terminalreporter.stats.get("skipped", ())):
        terminalreporter.write_line(f"{skipped} tests of the gateway on PostgreSQL were skipped. {postgres.MISSING}.")


@pytest.fixture(autouse=True)
def dropping_databases(request):
    folder = request.getfixturevalue("tmp_path") if postgres.IN_PLACE_OF_SQLITE else None
    yield
    if folder:
        postgres.drop_databases_in(folder)


@pytest.fixture(scope="session")
def postgres_installed():
    if not postgres.programs():
        pytest.skip(postgres.MISSING)


@pytest.fixture
def database_url(postgres_installed):
    """Of an empty database."""
    yield (url := postgres.shared_server().new_database())
    postgres.shared_server().drop_database(url)


@pytest.fixture
def postgres_server(postgres_installed):
    """One of the test's own, to stop, restart or freeze."""
    with postgres.Server() as server:
        yield server


@pytest.fixture(scope="session")
def company(tmp_path_factory):
    return Company(tmp_path_factory.mktemp("company"))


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
