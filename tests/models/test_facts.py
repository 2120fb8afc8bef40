"""A model's window, prices and signature rule, under each name that it is sent by."""

import random
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage as ListedUsage
from genai_prices import calc_price
from genai_prices.data import providers

from bili_mitm.accounting.prices import tariff_for
from bili_mitm.config import Compress
from bili_mitm.models import catalog
from bili_mitm.models.budgets import budget_for, in_estimates
from bili_mitm.models.facts import agent_window, model_named
from bili_mitm.wires.base import Usage


def budget(name, **settings):
    return budget_for(name, Compress(**settings), cache_for_an_hour=False)


@pytest.mark.parametrize(
    ("name", "window", "dollars"),
    [
        ("claude-opus-4-5-20251101", 200_000, (5, 25)),
        ("claude-opus-4-20250514", 200_000, (15, 75)),
        ("claude-sonnet-4-6", 1_000_000, (3, 15)),
        ("claude-sonnet-4-5-20250929[1m]", 1_000_000, (3, 15)),
        ("claude-sonnet-5-6", 1_000_000, (2, 10)),
        ("claude-haiku-4-5@20251001", 200_000, (1, 5)),
        ("claude-3-5-sonnet-v2@20241022", 200_000, (3, 15)),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 200_000, (3, 15)),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-4-6-v1", 1_000_000, (5, 25)),
        ("anthropic/claude-opus-5.5", 1_000_000, (4, 20)),
        ("openai/gpt-5.5", 1_000_000, (5, 30)),
        ("gpt-5.3-codex", 272_000, (1.75, 14)),
        ("gpt-5.5-pro", 1_000_000, (30, 180)),
        ("gpt-4o-2024-05-13", 128_000, (5, 15)),
        ("gpt-4o-2024-08-06", 128_000, (2.5, 10)),
        ("models/gemini-3.1-pro-preview-customtools", 1_048_576, (2, 12)),
        ("gemini-2.5-flash-lite", 1_000_000, (0.1, 0.4)),
        ("z-ai/GLM-4.7", 200_000, (0.6, 2.2)),
        ("moonshotai/kimi-k2.5", 262_144, (0.6, 3)),
        ("qwen3-coder-plus", 1_000_000, (0.65, 3.25)),
    ],
)
def test_a_model_is_known_by_the_names_that_agents_and_gateways_send(name, window, dollars):
    assert (model_named(name).window, model_named(name).dollars) == (window, dollars)


@pytest.mark.parametrize(
    "name",
    [
        *("claude-opus-4-10", "claude-opus-5-9", "claude-opus-5.55", "claude-sonnet-4-6-mini", "gpt-5.5-homegrown"),
        *("gemini-3.8-flash-nano", "deepseek-v4-pro-2", "qwen/qwen3-coder:free", "qwen3-coder:30b", "auto", "chat", ""),
    ],
)
def test_a_new_model_gets_nothing_from_an_old_one_whose_name_it_extends(name):
    assert (model_named(name).dollars, catalog.window_of(name)) == (None, None)


@pytest.mark.parametrize("maker", ["anthropic", "openai", "deepseek", "zai", "moonshotai"])
def test_a_bill_is_what_the_library_would_charge(maker):
    draw, checked = random.Random(maker), 0
    for model in next(provider for provider in providers if provider.id == maker).models:
        tariff = tariff_for(model.id, Compress())
        if not tariff.dollars or not model.is_match(model.id):
            continue
        size, output = draw.choice([5000, 100_000, 100_001, 272_001, 600_000]), draw.randrange(5000)
        read = draw.randrange(size)
        written = draw.randrange(size - read)
        usage = ListedUsage(input_tokens=size, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output)
        listed = float(calc_price(usage, model.id, provider_id=maker).total_price)

        assert tariff.bill(Usage(size, read, written, output=output)).dollars == pytest.approx(listed, 1e-3), model.id
        checked += 1
    assert checked > 5


def test_a_price_is_the_one_in_force_at_the_time():
    def input_price(*when):
        return catalog.prices_of("deepseek-v4-pro", datetime(*when, tzinfo=UTC)).dollars[0]

    assert (input_price(2026, 7, 1, 12), input_price(2026, 9, 1, 12), input_price(2026, 9, 1, 2)) == (0.435, 0.66, 1.32)


@pytest.mark.parametrize(
    ("binds", "names"),
    [
        (True, "claude-opus-5-5 anthropic/claude-sonnet-5.6 claude-fable-5-1 claude-haiku-5-5 claude-5-5-opus"),
        (True, "claude-opus-4-10 claude-opus-6 claude-saga-1 my-opus gpt-6.2-sol gpt-6.10-sol openai/gpt-7"),
        (False, "claude-opus-5 claude-sonnet-5@20260601 claude-fable-5[1m] us.anthropic.claude-opus-4-6-v1"),
        (False, "claude-sonnet-4-20250514 claude-3-7-sonnet-latest claude-4.5-haiku claude-opus-4.8"),
        (False, "gpt-6.1-sol gpt-6-astra gpt-5.6 gemini-4-argon deepseek-v9 never-heard-of"),
    ],
)
def test_an_unknown_claude_binds_its_thinking_and_another_makers_unknown_model_does_not(binds, names):
    assert [name for name in names.split() if model_named(name).binds_thinking != binds] == []


@pytest.mark.parametrize(
    ("wire", "name", "beta", "window"),
    [
        ("anthropic", "claude-opus-4-6", "", 200_000),
        ("anthropic", "claude-opus-4-6", "oauth-2025-04-20,context-1m-2025-08-07", 1_000_000),
        ("anthropic", "claude-opus-4-6[1m]", "", 1_000_000),
        ("anthropic", "claude-opus-5-6", "", 1_000_000),
        ("anthropic", "glm-5.3", "", 200_000),
        ("responses", "gpt-6.2-sol", "", 272_000),
        ("chat", "gpt-6.2-sol", "", 1_050_000),
    ],
)
def test_an_agent_may_assume_a_smaller_window_than_its_model_has(wire, name, beta, window):
    assert agent_window(wire, name, {"anthropic-beta": beta}) == window


def test_the_budget_has_the_surcharge_in_the_same_tokens_as_its_other_sizes():
    haiku = budget("claude-haiku-5-5")

    assert (haiku.surcharge_above, haiku.surcharge, haiku.output_price) == (100_000, 5, 5)
    assert in_estimates(haiku, 1.25).surcharge_above == 80_000
    assert (budget("claude-sonnet-5-5").surcharge_above, budget("claude-sonnet-5-5").read_price) == (0, 0.05)


def test_the_config_overrides_the_library_and_the_table():
    given = budget("gpt-5.5", model_context_limit=50_000, input_price=1, output_price=3, binds_thinking=True)

    assert (given.window, given.window_is_set, given.output_price, given.binds_thinking) == (50_000, True, 3, True)
    assert (budget("gpt-5.5").window_is_set, budget("gpt-5.5").output_price) == (False, 6)
    assert budget("gpt-5.5", input_price=0, output_price=0).output_price == 5


def test_the_library_is_not_imported_until_a_model_is_named():
    code = "import sys, bili_mitm.models.facts as f; f.model_named(''); assert 'genai_prices' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
