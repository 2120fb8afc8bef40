"""What an outage has kept out of the archive is stored before the request that goes on from it."""

from types import SimpleNamespace

from bili_mitm.archive import Archive
from bili_mitm.engine.backlog import Backlog, Room
from bili_mitm.engine.continuity import Continuity
from bili_mitm.engine.fail_open import LastViews
from bili_mitm.engine.pipeline import Engine
from bili_mitm.errors import ArchiveUnavailable
from bili_mitm.models import counting
from tests.clients import Anthropic
from tests.engine.rig import Rig


def unavailable(*_):
    raise ArchiveUnavailable


def test_a_first_request_with_no_id_is_known_after_its_cache_breakpoint_has_moved(tmp_path, monkeypatch):
    def begin(*asked):
        runner, rig.ended = continuity.begin(engine, *asked)
        return runner

    with Archive(tmp_path) as archive:
        engine, backlog = Engine(archive, counting.Counter()), Backlog(Room(), lambda: None)
        continuity, rig = Continuity(LastViews(), backlog, lambda _: None), Rig(SimpleNamespace(begin=begin), Anthropic)
        rig.client.headers.clear()
        with monkeypatch.context() as patch:
            patch.setattr(engine, "identify", unavailable)
            rig.ask("Begin.")
            rig.ended(True)

        rig.ask("Go on.")
        while backlog.catch_up_some(engine):
            pass

        assert len(archive.ledger.conversations()) == 1
