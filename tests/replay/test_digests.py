"""A replay bills the summary requests that the proxy would have sent."""

from bili_mitm.config import Compress, Config
from bili_mitm.replay import batch
from tests.replay.logs import Claude


def test_each_summary_request_is_billed_with_a_digest_of_the_asked_length(tmp_path):
    log = Claude().turn(files=40).turn(files=40).save(tmp_path)

    def replayed(mode):
        outcome = batch.replay(log, Config(compress=Compress(mode=mode)), tmp_path, lambda _: None)
        assert not outcome.problems
        return outcome.runs[0].compared.with_bili

    hybrid, engine = replayed("hybrid"), replayed("engine")

    summaries = hybrid.requests - engine.requests
    assert summaries > 0
    assert 200 <= (hybrid.output_tokens - engine.output_tokens) / summaries <= 2000
