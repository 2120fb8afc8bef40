"""A cloud's name for a model leads to that model's rules, and to its price in that region."""

import pytest

from bili_mitm.config import Compress
from bili_mitm.models import clouds
from bili_mitm.models.budgets import budget_for, dollars_for
from bili_mitm.models.facts import agent_window

BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/id/invoke"
FOUNDRY = "https://team.services.ai.azure.com/anthropic/v1/messages"
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3d4e5f6"


@pytest.mark.parametrize(
    ("name", "url", "dollars"),
    [
        ("us.anthropic.claude-opus-4-6-v1", BEDROCK, (5.5, 27.5)),
        ("global.anthropic.claude-opus-4-6-v1", BEDROCK, (5, 25)),
        ("arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-haiku-4-5-20251001-v1:0", "", (1.1, 5.5)),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", BEDROCK, (3, 15)),
        ("anthropic.claude-opus-5-5", "https://bedrock-mantle.us-east-1.api.aws", (4.4, 22)),
        ("us.amazon.nova-pro-v1:0", BEDROCK, (0.8, 3.2)),
        ("claude-opus-4-5@20251101", "https://us-east5-aiplatform.googleapis.com", (5.5, 27.5)),
        ("claude-opus-4-5@20251101", "https://aiplatform.googleapis.com/v1/projects/p/locations/global/x", (5, 25)),
        ("claude-opus-4-6", FOUNDRY, (5, 25)),
    ],
)
def test_a_name_has_its_regions_price(name, url, dollars):
    assert dollars_for(name, Compress(), url) == dollars
    assert not clouds.is_unnamed(name, Compress(), url)


def test_claude_code_compacts_sooner_on_a_cloud():
    urls = (BEDROCK, FOUNDRY, "https://api.anthropic.com/v1/messages")
    assert [agent_window("anthropic", "claude-opus-5-5", {}, url) for url in urls] == [400_000, 400_000, 1_000_000]


@pytest.mark.parametrize(("name", "url", "dollars"), [(PROFILE, BEDROCK, (5.5, 27.5)), ("prod", FOUNDRY, (5, 25))])
def test_a_name_that_hides_its_model_gets_the_strictest_rules_until_the_user_names_it(name, url, dollars):
    def budget(settings):
        return budget_for(name, clouds.assuming_claude(name, settings, url), cache_for_an_hour=False)

    assert clouds.is_unnamed(name, Compress(), url) and dollars_for(name, Compress(), url) is None
    assert budget(Compress()).binds_thinking

    named = Compress(base_model="claude-opus-4-6")
    assert not clouds.is_unnamed(name, named, url) and dollars_for(name, named, url) == dollars
    assert (budget(named).window, budget(named).binds_thinking) == (1_000_000, False)
