"""The requests that bili on PostgreSQL serves for each second of CPU, beside LiteLLM's proxy, which only forwards them.

Agents with histories of 50K to 100K tokens each send their next request as soon as they have a streamed reply, over
any connection. bili's CPU is that of its processes and of all PostgreSQL's, until both are idle and a checkpoint is
done. The goals are twice LiteLLM's requests per CPU-second, and 1.7 times the requests per second from two workers.

LiteLLM's cost grows much faster than bili's with the events in a reply. Its own benchmark has replies of 16 tokens.
"""

import argparse
import asyncio
import os
import random
import re
import statistics
import sys
import tempfile
import time
from contextlib import aclosing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from bench import gateways
from bench.gateways import LITELLM_VERSION, Database, cpu_seconds, resident_bytes
from bench.traffic import BYTES_A_TOKEN, TOKENS_A_STEP, Agent, Balancer, Provider

from bili_mitm.accounting.bills import Kind
from bili_mitm.archive.postgres.fulltext import PostgresFullText
from bili_mitm.proxy.transport.tuning import tune
from tests import postgres

SMALLEST, LARGEST = 50_000, 100_000  # tokens
STAGGER = 11  # steps. It gives a short run about the 7 folds in 100 requests that a long conversation has
QUICK = {"conversations": 20, "tokens": 4, "moderate": 20}
IDLE_SECONDS, IDLE_SHARE = 2, 0.05  # of one core
CORES_FOR_TWO = 5  # the workers, PostgreSQL, the agents and the provider
INSTALL = f"python -m venv ~/litellm && ~/litellm/bin/pip install 'litellm[proxy]=={LITELLM_VERSION}'"


@dataclass
class Phase:
    """What some requests took. The amounts are for one request."""

    waits: list  # seconds until each reply's first event
    a_second: float
    proxy: float  # seconds of CPU
    database: float = 0
    stored: float = 0  # bytes
    logged: float = 0
    folds: float = 0
    digests: float = 0

    @property
    def cpu(self):
        return self.proxy + self.database


class Run:
    """One gateway under the load: first sights, then the steady state at full speed, then a moderate load."""

    def __init__(self, args, gateway, database=None):
        self._args, self._gateway, self._database = args, gateway, database
        self._stride = 1 if database else min(args.stride, args.steps)
        spread = max(0, LARGEST - SMALLEST - (STAGGER + args.steps + 2) * TOKENS_A_STEP)
        self.agents = [Agent(n, SMALLEST + spread * n / args.conversations) for n in range(args.conversations)]
        # Each user's first requests open an archive, and load what the gateway imports late.
        self.warming = [Agent(args.conversations + n, 0) for n in range(args.tokens)]
        self.sizes = []  # of the requests that count, in tokens

    async def measure(self):
        args = self._args
        async with aclosing(Balancer(max(args.conversations, args.tokens) * 5 // 4 + 2)) as self._balancer:
            await self._together(self.warming, 2)
            await self._until_idle()
            self.sizes.clear()
            self.first = await self._phase(self._together(self.agents, 1))
            await self._stagger()
            self.steady = await self._phase(self._at_full_speed(self._database and self._database.write_locks()))
            self.memory = resident_bytes(self._gateway.process)
            self.moderate = await self._phase(self._at_random(self.agents[: args.moderate], args.rate))
        return self

    async def _stagger(self):
        """A first sight folds. This spreads the next folds, so that a few steps have their share of them."""
        for number, agent in enumerate(self.agents):
            agent.skip(number % STAGGER + (not self._database), self._args.events)
        if self._database:
            await self._phase(self._together(self.agents, 1))

    async def _at_full_speed(self, locks):
        with self._database.sampled(locks) if self._database else nullcontext() as self.samples:
            return await self._together(self.agents, self._args.steps // self._stride, self._stride)

    async def _step(self, number, agent, stride=1):
        self.sizes.append(agent.size / BYTES_A_TOKEN)
        async with self._balancer.connection() as session:
            waited = await agent.step(session, self._gateway.url, self._gateway.keys[number % len(self._gateway.keys)])
        agent.skip(stride - 1, self._args.events)
        return waited

    async def _together(self, agents, steps, stride=1):
        async def work(number, agent):
            return [await self._step(number, agent, stride) for _ in range(steps)]

        return [wait for waits in await asyncio.gather(*map(work, range(len(agents)), agents)) for wait in waits]

    async def _at_random(self, agents, rate):
        chance, steps = random.Random(0), []
        for number, agent in enumerate(agents):
            steps.append(asyncio.create_task(self._step(number, agent)))
            await asyncio.sleep(chance.expovariate(rate))
        return await asyncio.gather(*steps)

    async def _phase(self, requests):
        before, began = self._meters(), time.perf_counter()
        waits = await requests
        seconds = time.perf_counter() - began
        await asyncio.sleep(PostgresFullText.delay if self._database else 0)  # for the last indexing to begin
        await self._until_idle()
        used = ((now - then) / len(waits) for then, now in zip(before, self._meters(), strict=True))
        return Phase(waits, len(waits) / seconds, *used)

    def _meters(self):
        if not self._database:
            return self._cpu()
        sizes, folds = self._database.checkpoint(), self._gateway.output.read_text().count(": folded to ")
        return *self._cpu(), *sizes, folds, self._gateway.counts()["digests"]

    def _cpu(self):
        return [cpu_seconds(each.process) for each in (self._gateway, self._database) if each]

    async def _until_idle(self):
        while True:
            before = sum(self._cpu())
            await asyncio.sleep(IDLE_SECONDS)
            if sum(self._cpu()) - before < IDLE_SECONDS * IDLE_SHARE:
                return


def run_litellm(args, folder):
    with (
        Provider(args.events).running() as provider,
        gateways.litellm(args.litellm, folder, provider) as gateway,
    ):
        return asyncio.run(Run(args, gateway).measure())


def run_bili(args, folder, workers):
    tenants = [f"developer-{number}" for number in range(args.tokens)]
    with Provider(args.events).running() as provider, postgres.Server(settings={}) as server:
        database = Database(server, tenants)
        with gateways.bili(folder, provider, database.url, tenants, workers) as gateway:
            run = asyncio.run(Run(args, gateway, database).measure())
        run.faults = list(faults(run, gateway, database))
    return run


def figure(query):
    return lambda archive: archive.database.rows(f"SELECT {query}")[0][0] or 0


def faults(run, gateway, database):
    """Whatever shows that bili did less than its whole job, as by failing open."""
    counts, log = gateway.counts(), gateway.output.read_text()
    agents = [agent for agent in (*run.agents, *run.warming) if agent.requests]
    steps, ledger = sum(agent.requests for agent in agents), "sum(requests) FROM spending WHERE kind ="
    for what, expected, found in (
        ("requests at the provider", steps, counts["steps"]),
        ("requests in the ledger", steps, database.total(figure(f"{ledger} {Kind.AGENT}"))),
        ("digests in the ledger", counts["digests"], database.total(figure(f"{ledger} {Kind.OWN}"))),
        ("conversations", len(agents), database.total(figure("count(*) FROM conversations"))),
        # The system prompt is no entry, and an agent has yet to send its last item.
        ("messages", sum(len(agent.items) - 2 for agent in agents), database.total(figure("count(*) FROM entries"))),
    ):
        if found != expected:
            yield f"{found} {what}, and not {expected}"
    if (waiting := database.total(lambda archive: archive.index.backlog())) > len(agents):  # beyond the last replies
        yield f"{waiting} messages are not indexed"
    if warnings := re.findall(r"^\S+ \S+ (?:WARNING|ERROR) .*", log, re.M):
        yield f"{len(warnings)} warnings, first: {warnings[0]}"


def milliseconds(waits):
    return f"{statistics.median(waits) * 1000:.1f} ms, {statistics.quantiles(waits, n=20)[-1] * 1000:.0f} ms"


def cpu(phase):
    parts = f" ({phase.proxy * 1000:.1f} + {phase.database * 1000:.1f})" if phase.database else ""
    return f"{phase.cpu * 1000:.1f} ms{parts}"


def column(run, args):
    rows = {
        "**Requests per CPU-second**": f"**{1 / run.steady.cpu:.1f}**",
        "CPU for a request (proxy + database)": cpu(run.steady),
        "The same for a first sight": cpu(run.first),
        f"The same at {args.rate:g} requests a second": cpu(run.moderate),
        "Time to the first event there: median, p95": milliseconds(run.moderate.waits),
        "Requests a second at full speed": f"{run.steady.a_second:.1f}",
        "Memory": f"{run.memory / 1e6:.0f} MB",
    }
    if run.samples:
        held, connections = zip(*run.samples, strict=True)
        rows |= {
            "Stored for a request, and for a first sight": f"{run.steady.stored / 1e3:.1f} kB, "
            f"{run.first.stored / 1e3:.0f} kB",
            "Write-ahead log for a request": f"{run.steady.logged / 1e3:.0f} kB",
            "Connections to the database": max(connections),
            "Time for which a tenant's write lock is held": f"{statistics.mean(held):.1%}",
            "Folds and digests in 100 requests": f"{run.steady.folds * 100:.1f}, {run.steady.digests * 100:.1f}",
        }
    return rows


def report(args, litellm, bili):
    runs = {f"bili, {workers} worker{'s' * (workers > 1)}": run for workers, run in bili.items()}
    sizes = next(iter(runs.values())).sizes
    print(
        f"{args.conversations} conversations of {min(sizes) / 1e3:.0f}K to {max(sizes) / 1e3:.0f}K tokens, "
        f"{args.tokens} tenants, {args.events} events in a reply, {os.cpu_count()} cores.\n"
    )
    columns = {name: column(run, args) for name, run in (runs | ({"LiteLLM": litellm} if litellm else {})).items()}
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(str(cells.get(row, '')) for cells in columns.values())} |")
    print()
    for name, run in runs.items() if litellm else ():
        print(f"{name}: {litellm.steady.cpu / run.steady.cpu:.2f} times LiteLLM's requests per CPU-second (goal: 2).")
    if {1, 2} <= bili.keys():
        print(f"Two workers: {bili[2].steady.a_second / bili[1].steady.a_second:.2f} times one's requests a second.")
        if os.cpu_count() < CORES_FOR_TWO:
            print(f"That is no test of the goal of 1.7, which needs {CORES_FOR_TWO} cores.")
    if found := [f"{name}: {fault}" for name, run in runs.items() for fault in run.faults]:
        sys.exit("\n".join(["These figures do not count.", *found]))
    print("Every request was answered, stored and entered in the ledger.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", type=Path, metavar="EXECUTABLE", help=f"to install it: {INSTALL}")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2], help="bili is run with each number")
    parser.add_argument("--conversations", type=int, default=500)
    parser.add_argument("--tokens", type=int, default=100, help="the tenants that share the conversations")
    parser.add_argument("--steps", type=int, default=6, help="of each conversation at full speed")
    parser.add_argument("--stride", type=int, default=3, help="LiteLLM, which keeps nothing, gets one step in so many")
    parser.add_argument("--events", type=int, default=50, help="in a reply, 10 ms apart")
    parser.add_argument("--moderate", type=int, default=120, help="conversations that take a step at a moderate load")
    parser.add_argument("--rate", type=float, default=8, help="requests a second at a moderate load")
    parser.add_argument("--quick", action="store_true", help=f"change the defaults to {QUICK}")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    args = parser.parse_args()
    if not postgres.programs():
        sys.exit(postgres.MISSING)
    if args.litellm and not os.access(args.litellm, os.X_OK):
        parser.error(f"{args.litellm} is no executable. To install LiteLLM: {INSTALL}")
    if min(args.conversations, args.moderate) < 2:
        parser.error("--conversations and --moderate must be at least 2")
    if min(*args.workers, args.tokens, args.steps, args.stride, args.events, args.rate) <= 0:
        parser.error("every number must be above 0")
    tune()  # which allows enough open files
    with tempfile.TemporaryDirectory() as scratch:
        litellm = args.litellm and run_litellm(args, Path(scratch))
        bili = {workers: run_bili(args, Path(tempfile.mkdtemp(dir=scratch)), workers) for workers in args.workers}
    report(args, litellm, bili)


if __name__ == "__main__":
    main()
