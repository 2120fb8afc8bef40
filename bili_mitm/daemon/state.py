"""What a running proxy says of itself."""

import msgspec

from bili_mitm.daemon.launch import Tally
from bili_mitm.daemon.records import ProxyError, Record, database_id

PATIENCE_SECONDS = 5


class Launched(msgspec.Struct):
    agent: str  # empty for the programs under `bili env`
    project: str
    pid: int
    tally: Tally
    conversation: str = ""  # the id of its latest


class State(msgspec.Struct):
    url: str
    pid: int
    version: str
    background: bool
    total: Tally
    launches: list[Launched]
    token_holders: Tally  # all together. `total` is the user's own
    workers: int
    tls: bool
    same_database: bool  # as this command's


def of(record: Record) -> State:
    total = msgspec.json.decode(record.call("GET", "/__bili/stats?spending=no", timeout=PATIENCE_SECONDS), type=Tally)
    serving = record.workers, record.tls, record.database == database_id()
    used = total, launches(record), _of_holders(record)
    return State(record.url, record.pid, record.version, record.background, *used, *serving)


def _of_holders(record: Record) -> Tally:
    try:
        return msgspec.json.decode(record.call("GET", "/__bili/holders", timeout=PATIENCE_SECONDS), type=Tally)
    except ProxyError:  # it has been running since before an upgrade
        return Tally()


def launches(record: Record) -> list[Launched]:
    return msgspec.json.decode(record.call("GET", "/__bili/launches", timeout=PATIENCE_SECONDS), type=list[Launched])
