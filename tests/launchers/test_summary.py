import pytest

from bili_mitm.cli.summary import summary
from bili_mitm.daemon.launch import Tally


@pytest.mark.parametrize(
    ("tally", "line"),
    [
        (
            Tally(40, 3, 4_000_000, 1_000_000),
            "40 requests, 3 folds: saved about 3.0M input tokens (75%), sending 1.0M instead of 4.0M",
        ),
        (Tally(1, 0, 12_000, 12_000), "1 request, nothing folded yet: sent about 12K input tokens"),
        (
            Tally(2, 0, 12_000, 12_600),
            "2 requests, nothing folded yet: sent about 13K input tokens, 600 more than without bili",
        ),
        (Tally(9, 1, 90_000, 95_000), "9 requests, 1 fold: sent about 95K input tokens, 5K more than without bili"),
        (
            Tally(1, problems=["the disk is full"]),
            "1 request, nothing folded yet: sent about 0 input tokens; the disk is full",
        ),
    ],
)
def test_the_summary_tells_a_saving_from_a_loss(prepare, tally, line):
    assert summary(prepare("claude"), tally) == line


def test_a_run_without_requests_says_how_they_may_have_missed_the_proxy(prepare):
    assert "Bedrock" in summary(prepare("claude"), Tally())
    assert summary(prepare("claude"), Tally(), failed=True) == "no model request came through"


@pytest.mark.parametrize(
    ("name", "requests", "host", "advice"),
    [
        ("opencode", 0, "gateway.test", "add its host to `mitm.domains`"),
        ("opencode", 5, "mine.openai.azure.com", "add its host to `mitm.domains`"),
        ("pi", 5, "bedrock-runtime.us-east-1.amazonaws.com", "add its host to `mitm.domains`"),
        ("pi", 5, "radius.pi.dev", "cannot fold that API"),
        ("opencode", 5, "docs.test", None),
        ("opencode", 0, "api.github.com", None),
        ("claude", 0, "docs.test", None),
        ("pi", 0, "\x1b[2J.test", None),
    ],
)
def test_a_tunnelled_host_is_named_if_a_model_may_be_there(prepare, name, requests, host, advice):
    line = summary(prepare(name), Tally(requests, tunnelled=[host]))

    assert (host in line and advice in line) if advice else host not in line
