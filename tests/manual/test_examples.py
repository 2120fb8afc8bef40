"""The manual's examples and quotations agree with the program."""

import pytest

from bili_mitm.cli import subscription
from bili_mitm.config import file
from tests.manual.pages import PAGES, README, REPOSITORY, tokens

CONFIGS = [token.content for page in PAGES for token in tokens(page) if token.info == "json"]


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
def test_every_sample_config_is_valid_and_has_no_unused_key(text):
    check = file.Check()

    assert check.value("", file.decode(text.encode()), file.FILE)
    assert (check.errors, check.unused) == ([], [])


def test_the_librarys_example_finds_its_fact():
    (example,) = (token.content for token in tokens(REPOSITORY / "docs/library.md") if token.info == "python")

    exec(example, names := {})

    assert "48213" in names["found"] and "48213" not in names["pointer"]


def test_the_readme_has_the_subscription_notice():
    text = " ".join(README.read_text().split())

    assert subscription.BILLING_BLOCK in text and subscription.UNKNOWN.partition(",")[0] in text
    assert "bili --passthrough claude" in text
