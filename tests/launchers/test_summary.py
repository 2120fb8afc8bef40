import pytest

from bili_mitm.accounting.bills import Bill, Kind
from bili_mitm.accounting.quota import Window
from bili_mitm.cli.summary import summary
from bili_mitm.daemon.launch import Tally

WINDOW = Window("Claude", 300, 42, resets_at=2**40, reported_at=0)


def tally_of(requests, paid, alone, **more):
    tally = Tally(requests, billed=requests, **more)
    tally.spent.add(Kind.AGENT, "model", Bill(requests, 90_000, **paid))
    tally.spent.add(Kind.BASELINE, "model", Bill(requests, 200_000, **alone))
    return tally


@pytest.mark.parametrize(
    ("tally", "line"),
    [
        (
            tally_of(40, {"dollars": 3.9}, {"dollars": 5}, folds=3),
            "saved $1.10 (22%), by estimate: spent $3.90 on 40 requests, 3 folds",
        ),
        (tally_of(1, {"dollars": 1}, {"dollars": 1}), "spent $1.00 on 1 request, nothing folded"),
        (
            tally_of(9, {"dollars": 2.1}, {"dollars": 2}, folds=1, subscription=True, quota=[WINDOW]),
            "lost $0.10 (5.0%), by estimate: spent $2.10 at API prices on 9 requests, 1 fold; quota used: 5-hour 42%",
        ),
        (
            tally_of(5, {"unpriced_input": 1}, {"unpriced_input": 4}, folds=1),
            "saved 75%, by estimate: spent 90K input tokens of no known price on 5 requests, 1 fold",
        ),
        (
            Tally(1, problems=["the disk is full"]),
            "nothing billed, nothing folded; not counted: 1 request with no usage recorded; the disk is full",
        ),
    ],
)
def test_the_summary_leads_with_money_and_tells_a_saving_from_a_loss(prepare, tally, line):
    assert summary(prepare("claude"), tally) == line


@pytest.mark.parametrize(
    ("name", "session", "command"),
    [
        ("claude", "a-1", "bili claude --resume a-1"),
        ("claude", "--evil; \x1b[2J", "bili claude --continue"),
        ("codex", "a-1", "bili codex resume a-1"),
        ("gemini", "", "bili gemini --resume latest"),
        ("opencode", "ses_1", "bili opencode --session ses_1"),
        ("pi", "a-1", "bili pi --session a-1"),
        ("aider", "aider-1", "bili aider --restore-chat-history"),
    ],
)
def test_the_summary_ends_with_the_command_that_resumes_through_bili(prepare, name, session, command):
    assert summary(prepare(name), Tally(1, session=session, view=9)).endswith(f"; to resume: {command}")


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
