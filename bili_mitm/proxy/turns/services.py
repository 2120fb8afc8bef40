"""One service for each tenant that is at work: the user, and each token. An idle token's service is closed."""

import asyncio
import time
from collections import defaultdict

from bili_mitm import paths
from bili_mitm.daemon.launch import Tally
from bili_mitm.location import USER as USER
from bili_mitm.location import locate
from bili_mitm.models import catalog, counting
from bili_mitm.proxy.turns.outages import Outages
from bili_mitm.proxy.turns.service import Service

IDLE_SECONDS = 1800.0


class Services:
    def __init__(self) -> None:
        self._count, self._outages = counting.Counter(), Outages()
        self._count.load_in_background(paths.data_dir())
        catalog.load_in_background()
        self._totals: defaultdict[str, Tally] = defaultdict(Tally)
        self._open: dict[str, Service] = {}
        self._used: dict[str, float] = {}
        self._closing = asyncio.create_task(self._close_idle())
        self.of(USER)

    def of(self, tenant: str) -> Service:
        """To be used at once, and not kept."""
        if tenant not in self._open:
            self._open[tenant] = Service(locate(tenant), self._totals[tenant], self._count, self._outages)
        self._used[tenant] = time.monotonic()
        return self._open[tenant]

    def totals(self) -> dict[str, Tally]:
        """Each tenant's since the process began."""
        return dict(self._totals)

    @property
    def busy(self) -> bool:
        """Whether a summary request is under way, whose agent may have gone."""
        return any(service.background for service in self._open.values())

    @property
    def is_available(self) -> bool:
        """False while any tenant's archive is in an outage."""
        return not self._outages.ongoing

    @property
    def backlog(self) -> int:
        """How many requests and ledger entries wait to reach the archive."""
        return self._outages.room.waiting

    @property
    def dropped(self) -> int:
        """How many the backlog has had no room for."""
        return self._outages.room.dropped

    async def settle(self) -> None:
        """Wait until no summary request is under way or about to start, and the backlog is written."""
        await asyncio.gather(*(service.settle() for service in self._open.values()))

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 10)
            for tenant in self._open.keys() - {USER}:
                if self._used[tenant] < time.monotonic() - IDLE_SECONDS and self._open[tenant].is_idle:
                    await self._open.pop(tenant).close()

    async def close(self) -> None:
        self._closing.cancel()
        await asyncio.gather(*(service.close() for service in self._open.values()))
        self._outages.log_what_is_left()
