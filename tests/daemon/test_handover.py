"""An agent runs while its proxy loads. The user's own proxy is a bare socket, which sees what is sent through it."""

import base64
import json
import signal
import socket
import ssl

import psutil
import pytest

from tests.daemon.machine import Machine, eventually

# The background proxy stops itself before it loads anything, and so is as slow as a test wants.
PAUSE = """
import signal, sys
if "bili_mitm.proxy" in sys.orig_argv:
    signal.raise_signal(signal.SIGSTOP)
"""


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


@pytest.fixture
def own_proxy():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


def through(own_proxy):
    return dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://127.0.0.1:{own_proxy.getsockname()[1]}")


def send(run, line):
    """A request as this run's agent would make it."""
    credentials = base64.b64encode(f"bili:{run.proxy.password}".encode()).decode()
    authorization = f"Proxy-Authorization: Basic {credentials}\r\n" if line.startswith("CONNECT") else ""
    host = line.split()[1] if authorization else f"127.0.0.1:{run.proxy.port}"
    client = socket.create_connection(("127.0.0.1", run.proxy.port), timeout=60)
    client.sendall(f"{line} HTTP/1.1\r\nHost: {host}\r\n{authorization}\r\n".encode())
    return client


def first_line(server):
    with server.accept()[0] as connection:
        return connection.recv(4096).decode().partition(" HTTP/")[0]


def test_the_agent_runs_before_the_proxy_and_its_early_request_takes_the_users_own_way_out(machine, own_proxy):
    (machine.root / "sitecustomize.py").write_text(PAUSE)
    # In Claude Code's settings, the user's proxy is not in the environment that bili's would fall back on.
    settings = json.dumps({"env": through(own_proxy)})
    run = machine.launch("claude", "--settings", settings, env={"PYTHONPATH": str(machine.root)})
    [loading] = [child for child in psutil.Process(run.pid).children() if child.pid != run.agent["pid"]]
    eventually(lambda: loading.status() == psutil.STATUS_STOPPED)
    trust = ssl.create_default_context(cafile=run.agent["env"]["NODE_EXTRA_CA_CERTS"])
    early = f"GET /bili/~{run.proxy.password}/http://early.test/"

    with send(run, early), send(run, "CONNECT api.anthropic.com:443") as tunnel:
        loading.resume()
        assert tunnel.recv(4096).startswith(b"HTTP/1.1 200")
        trust.wrap_socket(tunnel, server_hostname="api.anthropic.com").close()
        assert first_line(own_proxy) == "GET http://early.test/"

    assert run.proxy.password not in " ".join([*loading.cmdline(), *loading.environ().values()])


def test_after_a_crash_a_request_waits_for_its_launch_to_register_again(machine, own_proxy):
    machine.use_quiet_port()
    with socket.create_server(("127.0.0.1", 0)) as other_way:
        machine.launch("gemini", env=through(other_way))
        slow = machine.launch("gemini", env=through(own_proxy))
        [dead] = machine.proxies()
        slow.send_signal(signal.SIGSTOP)
        dead.process().kill()
        [proxy] = eventually(lambda: [record for record in machine.proxies() if record.pid != dead.pid])

        with (
            send(slow, "CONNECT tunnel.test:443") as tunnel,
            send(slow, f"GET /bili/~{slow.proxy.password}/http://a.test/"),
        ):
            proxy.call("GET", "/__bili/health")  # by now the proxy has seen the two that came before
            slow.send_signal(signal.SIGCONT)
            assert first_line(own_proxy) == "GET http://a.test/"
            assert tunnel.recv(4096).startswith(b"HTTP/1.1 200")
            tunnel.sendall(b"hello")
            assert first_line(own_proxy) == "CONNECT tunnel.test:443"


def test_when_the_proxy_cannot_start_the_agent_is_ended_and_the_user_told_why(machine):
    machine.skip_subscription_notices()
    machine.install("gemini", "trap 'echo asked' TERM; read line; read line")

    run = machine.start("gemini", env={"BILI_IDLE_SECONDS": "soon"})

    assert run.wait(timeout=60) == 1
    output, errors = run.communicate()
    assert (output, errors.count("\n")) == ("asked\n", 1)
    assert errors.startswith("bili: the proxy could not start: BILI_IDLE_SECONDS must be a number")
