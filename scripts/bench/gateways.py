"""The gateways that are measured, each started as its manual says for production, and bili's database."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil
import psycopg

from bench.histories import Chat
from bench.rig import BIN, free_port, started
from bili_mitm import access_tokens
from bili_mitm.archive import Archive
from bili_mitm.archive.postgres.pool import pool_for
from bili_mitm.location import Schema

LITELLM_VERSION = "1.108.22"
KEY = "sk-" + "0" * 32
SAMPLE_SECONDS = 0.25
SAMPLE = """SELECT
    (SELECT count(*) FROM pg_locks
     WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = ANY(%s)),
    (SELECT count(*) FROM pg_stat_activity WHERE application_name = 'bili')"""


def family(process):
    return [process, *process.children(recursive=True)]


def cpu_seconds(process):
    """Of a process and all below it, those that have exited included."""
    seconds = 0
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
    return seconds


def resident_bytes(process):
    return sum(member.memory_info().rss for member in family(process))


@dataclass
class Gateway:
    process: psutil.Process
    url: str  # in place of the provider's
    keys: list  # the headers of each of its users
    output: Path
    provider: str

    def counts(self):
        """The steps and the digests that the provider has been asked for."""
        return httpx.get(f"{self.provider}/counts", trust_env=False).json()


@contextmanager
def litellm(executable, folder, provider):
    """One worker, with no database, budgets or metrics, and told to fetch nothing: it only forwards."""
    model = {"model": f"openai/{Chat.model}", "api_base": f"{provider}/v1", "api_key": KEY}
    config = {
        "model_list": [{"model_name": Chat.model, "litellm_params": model}],
        "general_settings": {"master_key": KEY, "disable_spend_logs": True, "disable_error_logs": True},
        "litellm_settings": {"request_timeout": 600, "json_logs": True, "callbacks": [], "num_retries": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    env = {"HOME": str(folder), "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    env |= {f"LITELLM_LOCAL_{name}": "True" for name in local}
    port = free_port()
    command = [executable, "--config", folder / "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    with (
        (folder / "output").open("w") as output,
        started(port, [*command, "--num_workers", "1", "--keepalive_timeout", "600"], env, output) as process,
    ):
        yield Gateway(
            process, f"http://127.0.0.1:{port}", [{"authorization": f"Bearer {KEY}"}], folder / "output", provider
        )


@contextmanager
def bili(folder, provider, database_url, tenants, workers):
    """It counts tokens with tiktoken if TIKTOKEN_CACHE_DIR holds the vocabulary, and never fetches that."""
    (folder / "config.json").write_text(json.dumps({"gateway": {"allowedHosts": ["127.0.0.1"]}}))
    env = {"HOME": str(folder), "BILI_DATA_DIR": str(folder / "data"), "BILI_CONFIG_FILE": str(folder / "config.json")}
    env |= {"BILI_DATABASE_URL": database_url}
    vocabulary = os.environ.get("TIKTOKEN_CACHE_DIR")
    env |= {"TIKTOKEN_CACHE_DIR": vocabulary} if vocabulary else {"BILI_OFFLINE": "1"}
    with patch.dict(os.environ, env):
        keys = [{"authorization": f"Bearer {KEY}", "x-bili-token": access_tokens.add(name)} for name in tenants]
    port = free_port()
    command = [BIN / "bili", "start", "--port", str(port), *(["--workers", str(workers)] if workers > 1 else [])]
    with (folder / "output").open("w") as output, started(port, command, env, output) as process:
        yield Gateway(process, f"http://127.0.0.1:{port}/bili/{provider}", keys, folder / "output", provider)


class Database:
    """Looks at bili's database from outside."""

    def __init__(self, server, tenants):
        self._server, self._tenants = server, tenants
        self.process, self.url = psutil.Process(server.process.pid), server.new_database()

    def checkpoint(self):
        """Have it do the writing that it has put off. Returns the bytes that it holds, and those that it has logged."""
        self._server.ask("CHECKPOINT")
        sizes = "SELECT pg_database_size(current_database()), (pg_current_wal_lsn() - '0/0')::bigint"
        return self._server.ask(sizes, self.url.rpartition("/")[2])[0]

    def total(self, measure):
        """The sum of a figure over the tenants' archives."""
        return sum(measure(Archive(Schema(self.url, tenant))) for tenant in self._tenants)

    def write_locks(self):
        """The number of each tenant's."""
        keys = [Archive(Schema(self.url, tenant)).database.lock_key("writing") for tenant in self._tenants]
        pool_for(self.url).close()  # or its connections would count as bili's
        return keys

    @contextmanager
    def sampled(self, keys):
        """Yields a list that fills with samples: the share of the write locks that are held, and the connections."""
        samples, done = [], threading.Event()

        def sample():
            with psycopg.connect(self.url, autocommit=True) as connection:
                while not done.wait(SAMPLE_SECONDS):
                    held, connections = connection.execute(SAMPLE, [keys]).fetchone()
                    samples.append((held / len(keys), connections))

        with ThreadPoolExecutor(1) as thread:
            sampling = thread.submit(sample)
            try:
                yield samples
            finally:
                done.set()
        sampling.result()
