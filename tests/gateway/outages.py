"""Proxies whose database a test can take away, and what has reached their archive."""

from bili_mitm.accounting.bills import Kind
from bili_mitm.archive import Archive
from bili_mitm.location import Schema
from tests.proxy.transport.running import Proxy, eventually
from tests.scene import Bili

OUTAGE, RECOVERY = "cannot use its archive", "The archive is back"
PROGRAM = """
import runpy
from bili_mitm.archive.postgres import pool
pool.RESTART_SECONDS = pool.SECOND_LOOK_SECONDS = {restart}
{changes}
runpy.run_path({settling!r}, run_name="__main__")
"""


class Gateway(Bili):
    """It waits so many seconds for its database to restart. `changes` is code that sets other constants."""

    def __init__(self, folder, url, restart=0.1, changes=""):
        self._program = PROGRAM.format(restart=restart, changes=changes, settling=str(self.program))
        gateway = {"trustLoopback": True, "allowedHosts": ["127.0.0.1"]}
        super().__init__(folder, {"BILI_DATABASE_URL": url}, gateway)

    def start(self, port):
        return Proxy(self.folder, env=self.env, background_on=port, program=["-c", self._program])

    @property
    def log(self):
        return (self.proxy.data / "bili.log").read_text()

    def await_recovery(self):
        """What a crash has lost is written again without an outage being logged."""
        eventually(lambda: self.log.count(OUTAGE) == self.log.count(RECOVERY))
        self.proxy.admin.post("/catch-up").raise_for_status()


def archived(url, client, tenant=""):
    """Of a client's one conversation: its texts, its number of branches, and of requests in the ledger."""
    with Archive(Schema(url, tenant)) as archive, archive.database.reading():
        if not (branches := archive.store.of_session(client.headers["x-acp-session"])):
            return "", 0, 0
        [conversation] = set(archive.store.owners(branches).values())
        entries = archive.store.history(branches[0], with_reply=True)
        totals = archive.spending.totals("conversation", [conversation])
        requests = sum(total.bill.requests for total in totals if total.kind in (Kind.AGENT, Kind.OWN))
        return "\n".join(archive.store.item(entry.original).text for entry in entries), len(branches), requests
