"""A real PostgreSQL server for the tests and the benchmarks.

With BILI_TEST_POSTGRES=1, each data folder that a test uses has a database, in place of its SQLite files.
"""

import atexit
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import psycopg

from bili_mitm.archive import Archive
from bili_mitm.archive.postgres import pool
from bili_mitm.location import USER, Schema

IN_PLACE_OF_SQLITE = os.environ.get("BILI_TEST_POSTGRES") == "1"
QUICK = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB"}
MISSING = "PostgreSQL's server is not installed: no initdb on PATH or in /usr/lib/postgresql"
START_SECONDS = 60
_databases = {}  # the URL of each data folder's


@cache
def programs():
    """The folder of initdb and postgres, or None. Debian keeps them off PATH."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))])
    return (initdb := shutil.which("initdb", path=path)) and Path(initdb).resolve().parent


class Server:
    """On loopback, with a password. bili's role owns its databases, and has no other rights."""

    def __init__(self, settings=QUICK):
        self.folder = Path(tempfile.mkdtemp(prefix="bili-postgres-"))
        self.data, self.password, self._numbers = self.folder / "data", secrets.token_hex(8), itertools.count()
        self._user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._user:
            shutil.chown(self.folder, "nobody")
        self._reserved = socket.socket()  # or another test may be given the port while the server is not running
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        if sys.platform != "linux":  # only there can the server bind it too
            self._reserved.close()
        self.settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": self.folder}
        self.settings |= settings
        options = ["--username=admin", "--auth-local=trust", "--auth-host=scram-sha-256", "--encoding=UTF8"]
        assert self._run("initdb", *options, "--no-locale", "--no-sync").wait() == 0, self.log
        self.start()
        self.ask(f"CREATE ROLE bili LOGIN PASSWORD '{self.password}'")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _run(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [programs() / program, "-D", self.data, *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env={}, **self._user)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def ask(self, statement, database="postgres"):
        """As the superuser."""
        with psycopg.connect(
            host=str(self.folder), port=self.port, user="admin", dbname=database, autocommit=True
        ) as c:
            cursor = c.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def new_database(self):
        """The URL of an empty one."""
        name = f"bili{next(self._numbers)}"
        self.ask(f"CREATE DATABASE {name} OWNER bili")
        return f"postgresql://bili:{self.password}@127.0.0.1:{self.port}/{name}"

    def drop_database(self, url):
        pool.pool_for(url).close()
        self.ask(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        self.process = self._run("postgres", *(f"--{name}={value}" for name, value in self.settings.items()))
        deadline = time.monotonic() + START_SECONDS
        while True:
            with suppress(psycopg.OperationalError):
                return self.ask("SELECT 1")
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.02)

    def stop(self, *, crash=False):
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(START_SECONDS)

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        self.process.send_signal(number)
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def close(self):
        if self.process.poll() is None:
            self.thaw()
            self.stop(crash=True)
        self._reserved.close()
        shutil.rmtree(self.folder)


@cache
def shared_server():
    atexit.register((server := Server()).close)
    return server


def environment_of(folder):
    """The variables that give a process the archives of this data folder."""
    if not IN_PLACE_OF_SQLITE:
        return {}
    if (folder := Path(folder)) not in _databases:
        _databases[folder] = shared_server().new_database()
    return {"BILI_DATABASE_URL": _databases[folder]}


def location_of(folder):
    return Schema(environment_of(folder)["BILI_DATABASE_URL"], USER) if IN_PLACE_OF_SQLITE else folder


def archive_at(folder):
    return Archive(location_of(folder))


def drop_databases_in(folder):
    for used in [used for used in _databases if used.is_relative_to(folder)]:
        shared_server().drop_database(_databases.pop(used))
