import socket

import pytest

from tests.proxy.transport.running import Proxy
from tests.proxy.transport.servers import Company, CompanyProxy, Origin


@pytest.fixture(scope="session")
def rival(tmp_path_factory):
    """A second CA, which the proxy trusts only for a launch that names it."""
    return Company(tmp_path_factory.mktemp("rival"))


@pytest.fixture(scope="session")
def shared_proxy(tmp_path_factory, company):
    proxy = Proxy(
        tmp_path_factory.mktemp("proxy"), env={"SSL_CERT_FILE": company.ca_file}, mitm={"domains": ["localhost"]}
    )
    yield proxy
    proxy.stop()
    assert "Traceback" not in proxy.output


@pytest.fixture
def proxy(shared_proxy):
    """It opens `localhost` as it would a provider, and trusts the company's CA."""
    return shared_proxy


@pytest.fixture
def start_proxy(tmp_path):
    started = []

    def start(**options):
        started.append(Proxy(tmp_path, **options))
        return started[-1]

    yield start
    for proxy in started:
        proxy.stop()


@pytest.fixture
def serve():
    servers = []

    def start(server):
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def origin(serve):
    return serve(Origin())


@pytest.fixture
def provider(serve, company):
    return serve(Origin(company.context("localhost")))


@pytest.fixture
def behind_company_proxy(serve, company):
    """A company's proxy, with a server for `host` behind it."""

    def start(host, *, signed_by=company, tls=False):
        origin = serve(Origin(signed_by.context(host)))
        return serve(CompanyProxy(origin, signed_by.context("localhost") if tls else None))

    return start


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
