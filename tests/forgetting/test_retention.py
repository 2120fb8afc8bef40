"""A running proxy prunes by the age and the size in its config, and never what is in use."""

import json
import os
import time
from hashlib import sha256

import pytest

from bili_mitm.archive.store import About, Entry
from bili_mitm.config import Retention
from bili_mitm.forgetting.retention import InUse, prune
from tests.postgres import IN_PLACE_OF_SQLITE, archive_at
from tests.scene import Bili

DAY = 86400


def converse(archive, days_ago, size=100, text=""):
    raw = json.dumps({"role": "user", "content": text or os.urandom(size).hex()}).encode()
    with archive.writing():
        moment = archive.store.now()._replace(time=time.time() - days_ago * DAY)
        name = archive.store.add_conversation(About("chat", "", "", "", "", "A private title"))
        branch = archive.store.add_branch(name, None, 0, 0, moment, side=False)
        [original] = archive.store.add_originals(branch, "chat", [(sha256(raw).digest(), raw)])
        archive.store.add_entries(branch, 0, [Entry(1, original, original, original, size, 0)], moment)
    return name


def listed(archive):
    return {row.id for row in archive.ledger.conversations()}


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "data").mkdir(mode=0o700)
    with archive_at(tmp_path / "data") as archive:
        yield archive


def test_age_spares_what_a_running_agent_has_open_or_was_given(archive):
    old, open_, attached, recent = (converse(archive, days) for days in (9, 9, 9, 2))
    in_use = InUse([open_], [archive.ledger.head(attached)])

    assert list(prune(archive, Retention(), in_use)) == []
    [line] = prune(archive, Retention(max_age_days=7), in_use)

    assert old in line and listed(archive) == {open_, attached, recent}


def test_size_takes_the_least_recently_used_and_no_more_than_it_must(archive):
    names = [converse(archive, days_ago=1 + number, size=200_000) for number in range(10)]  # the clock ran backwards
    active = converse(archive, days_ago=0, size=200_000)
    most = archive.space.used_bytes() - 700_000

    assert len(list(prune(archive, Retention(max_bytes=most), InUse()))) == 4
    assert listed(archive) == {*names[4:], active}
    assert IN_PLACE_OF_SQLITE or archive.database.path.stat().st_size <= most

    assert "in use" in list(prune(archive, Retention(max_bytes=1), InUse()))[-1]
    assert listed(archive) == {active}


class Retaining(Bili):
    """A proxy that keeps conversations for 30 days."""

    def start(self, port):
        self.config.write_text(json.dumps({"retention": {"maxAgeDays": 30}}))
        return super().start(port)

    def await_deletion(self, conversation):
        """Returns the log."""
        log, deadline = self.proxy.data / "bili.log", time.monotonic() + 60
        while f"deleted conversation {conversation}" not in log.read_text():
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        return log.read_text()


def test_the_proxy_prunes_in_the_background_and_logs_it(archive, tmp_path):
    old, recent = converse(archive, 31), converse(archive, 29)
    with Retaining(tmp_path) as bili:
        log = bili.await_deletion(old)

    assert listed(archive) == {recent} and "private" not in log
