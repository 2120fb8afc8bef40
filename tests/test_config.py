import json
import re
from pathlib import Path

import pytest

from bili_mitm import config
from bili_mitm.config import exclusions
from bili_mitm.config.file import COMPRESS, FILE
from bili_mitm.errors import ConfigError
from bili_mitm.models.budgets import budget_for
from tests.scene import command


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in ("BILI_PORT", "BILI_HOST", "BILI_CONFIG_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path / "data"))

    def load(content, encoding="utf-8"):
        (tmp_path / "config.json").write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return config.load(tmp_path / "config.json")

    return load


def budget(loaded, url="https://api.example/v1/messages", model="claude-sonnet-4-5"):
    return budget_for(model, loaded.compress_for(url, model), cache_for_an_hour=False)


def test_the_defaults_come_from_the_model(load):
    assert (budget(load({})).window, budget(load({})).limit) == (200_000, 150_000)
    assert budget(load({}), model="claude-opus-5-6").limit == 200_000
    assert budget(load({}), model="claude-never-heard-of").binds_thinking


def test_a_model_beats_its_provider_which_beats_the_top_level(load):
    provider = {"compress": {"maxContextLimit": "50%"}, "models": {"small": {"compress": {"modelContextLimit": 8000}}}}
    loaded = load({"compress": {"modelContextLimit": 60_000}, "providers": {"https://api.example": provider}})

    assert budget(loaded, url="https://other.example").limit == 45_000
    assert budget(loaded).limit == 30_000
    assert budget(loaded, model="small").limit == 4000


def test_the_environment_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("BILI_PORT", "9001")

    assert load({"port": 9000}).port == 9001


def test_a_prefix_ends_at_a_boundary_of_the_url(load):
    loaded = load({"providers": {"https://api.example/": {"compress": {"modelContextLimit": 8000}}}})

    assert budget(loaded).window == 8000
    assert budget(loaded, url="https://api.example.org/v1/messages").window == 200_000


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ('\ufeff{"port": 9000}\r\n', "utf-8"),
        ('{"port": "9000", "host": null}', "utf-8"),
        ('{"port": 9000}', "utf-16"),
        ('// mine\n{"port": 9000, /* "port": 1 */ "providers": {"https://a.example//,}": {},},}', "utf-8"),
    ],
)
def test_a_file_as_users_save_it_loads(load, content, encoding):
    assert load(content, encoding).port == 9000


@pytest.mark.parametrize(
    ("written", "tokens"),
    [(0.6, 120_000), ("0.6", 120_000), ("60 %", 120_000), ("120k", 120_000), ("120,000", 120_000), (1.2e5, 120_000)],
)
def test_a_limit_is_tokens_a_ratio_or_a_percentage(load, written, tokens):
    assert budget(load({"compress": {"maxContextLimit": written}})).limit == tokens


def test_a_window_can_be_a_share_of_the_models_own(load):
    assert budget(load({"compress": {"modelContextLimit": "80%"}})).window == 160_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"compress": {"modelContextLimit": -1}}, "compress.modelContextLimit is -1. Write a number of tokens"),
        ({"compress": {"maxContextLimit": 60}}, 'or a share from "1%" to "100%"'),
        ({"compress": {"maxContextLimit": "120.000"}}, 'maxContextLimit is "120.000"'),
        ({"compress": {"mode": "auto"}}, 'Write "hybrid", "model" or "engine"'),
        ({"compress": {"preserveRecentMessages": True}}, "preserveRecentMessages is true"),
        ({"compress": {"cacheReadPrice": float("nan")}}, "cacheReadPrice is NaN"),
        ({"passthrough": "maybe"}, 'passthrough is "maybe". Write true or false'),
        ({"mitm": {"domains": ["a.test", "https://b.test"]}}, "mitm.domains is"),
        ({"mitm": {"domains": ["*.a.test"]}}, "Write host names with no scheme, port or *"),
        ({"mitm": {"domains": [["a.test"]]}}, "mitm.domains is"),
        ({"retention": {"maxAgeDays": 0}}, "retention.maxAgeDays is 0. Write a number of days above 0"),
        ({"retention": {"maxBytes": 500}}, 'retention.maxBytes is 500. Write a number of bytes from "1m"'),
        ({"exclude": ["work/client"]}, 'exclude is ["work/client"]. Write whole paths or bare names'),
        ({"exclude": ["~/work/*"]}, "with no *"),
        ({"exclude": [""]}, "exclude is"),
        ({"compress": []}, "compress is []. Write an object"),
        (
            {"providers": {"http://a": {"models": {"m-1": {"context": 1}}}}},
            'providers["http://a"].models["m-1"].context',
        ),
        ({"port": 70000, "host": 1}, "such as 8787.\n  host is 1"),
        ([], "the whole file is []"),
        ('{\n"port" 1}', "config.json: it is not JSON at line 2"),
        ('{"port": 1, "port": 2}', '"port" is given twice'),
    ],
)
def test_a_bad_file_is_refused_with_the_key_and_the_fix(load, content, message):
    with pytest.raises(ConfigError) as refusal:
        load(content)
    assert message in str(refusal.value)


@pytest.mark.parametrize("domains", [["Gateway.test "], "gateway.test"])
def test_the_file_can_switch_folding_off_and_open_more_hosts(load, domains):
    loaded = load({"passthrough": True, "mitm": {"domains": domains}})

    assert (loaded.passthrough, loaded.mitm.domains) == (True, ("gateway.test",))


def test_nothing_is_deleted_unless_the_file_sets_a_limit(load):
    assert load({}).retention == config.Retention(None, None)
    assert load({"retention": {"maxAgeDays": 90, "maxBytes": "2g"}}).retention == config.Retention(90, 2 * 10**9)


@pytest.mark.parametrize(
    ("entry", "covered"),
    [
        ("~/work/repo", {"work/repo", "work/repo/src", "link/src", "tree", "tree/src"}),
        ("~/work", {"work/repo", "work/repo/src", "link/src", "tree", "tree/src", "work/repo2"}),
        ("~/tree", {"work/repo", "work/repo/src", "link/src", "tree", "tree/src"}),
        ("~/link/src/", {"work/repo/src", "link/src", "tree/src"}),
        ("repo2", {"work/repo2"}),
    ],
)
def test_an_exclusion_covers_subfolders_links_and_worktrees(load, tmp_path, monkeypatch, entry, covered):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in ("work/repo/.git/worktrees/tree", "tree"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "work/repo/.git/worktrees/tree/commondir").write_text("../..\n")
    (tmp_path / "tree/.git").write_text(f"gitdir: {tmp_path}/work/repo/.git/worktrees/tree\n")
    (tmp_path / "link").symlink_to("work/repo")
    entries = load({"exclude": [entry]}).exclude

    projects = ("", "work/repo", "work/repo/src", "link/src", "tree", "tree/src", "work/repo2")
    assert {project for project in projects if exclusions.match(entries, [str(tmp_path / project)])} == covered


def test_a_bad_variable_is_named(load, monkeypatch):
    monkeypatch.setenv("BILI_PORT", "http")

    with pytest.raises(ConfigError, match='BILI_PORT is "http"'):
        load({})


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ({"compress": {"maxContexLimit": 1}}, "compress.maxContexLimit is not used: did you mean maxContextLimit?"),
        ({"compress": {"nudge_growth_tokens": 1}}, "did you mean nudgeGrowthTokens?"),
        ({"domains": ["a.test"]}, "did you mean domains under mitm?"),
        ({"mode": "model"}, "did you mean mode under compress?"),
        ({"providers": {"api.example": {}}}, "a provider's key is the start of its URL"),
    ],
)
def test_a_misspelt_or_misplaced_key_gets_a_suggestion(load, capsys, content, notice):
    load(content)

    assert notice in capsys.readouterr().err


FROM_BILLION_CONTEXT = {
    "debug": True,
    "proxy": "http://me:hunter2@proxy.example:3128",
    "modelContextLimit": 90_000,
    "compress": {"maxContextLimit": 0.5, "emergencyThresholdPercent": "92%", "tiers": True},
    "providers": {
        "https://api.example": {
            "compressProtocol": "tools",
            "models": {
                "large": {"context": 400_000, "output": 32_000},
                "careful": {"context": 400_000, "compress": {"modelContextLimit": "75%"}},
            },
        }
    },
}


def test_a_billion_context_file_keeps_its_meaning(load):
    loaded = load(FROM_BILLION_CONTEXT)

    assert [budget(loaded, model=name).limit for name in ("other", "large", "careful")] == [45_000, 200_000, 150_000]


def test_unused_keys_are_named_once_and_without_their_values(load, capsys):
    load(FROM_BILLION_CONTEXT)
    said = capsys.readouterr().err
    load(FROM_BILLION_CONTEXT | {"port": 9000})

    assert all(key in said for key in ("debug", "compress.tiers", "models.large.output", "set HTTPS_PROXY"))
    assert "hunter2" not in said and "did you mean" not in said
    assert capsys.readouterr().err == ""
    load(FROM_BILLION_CONTEXT | {"prot": 9000})
    assert "prot" in capsys.readouterr().err


def test_the_config_command_says_where_each_value_came_from(tmp_path):
    (file := tmp_path / "mine.json").write_text(
        json.dumps(FROM_BILLION_CONTEXT | {"port": 1, "gateway": {"workers": 3}})
    )
    request = ("--url", "https://api.example/v1", "--model", "large")

    printed = command(tmp_path, "config", "--config", str(file), "--port", "2", *request, BILI_HOST="::1").stdout

    assert {
        "port 2 flag: --port",
        "gateway.workers 3 file",
        "gateway.maxConcurrent 1000 default",
        'host "::1" environment: BILI_HOST',
        'compress.maxContextLimit "50%" file',
        'compress.modelContextLimit 400000 file: providers["https://api.example"].models.large.context',
        'compress.mode "hybrid" default',
        'providers["https://api.example"].models.careful.compress.modelContextLimit "75%" file',
        "proxy is not used: set HTTPS_PROXY",
    } <= {" ".join(line.split()) for line in printed.splitlines()}


def test_the_config_command_gives_whole_values_as_json(tmp_path):
    domains = [f"gateway-{number}.example.com" for number in range(5)]
    (file := tmp_path / "mine.json").write_text(json.dumps(FROM_BILLION_CONTEXT | {"mitm": {"domains": domains}}))

    report = json.loads(command(tmp_path, "config", "--config", str(file), "--json").stdout)

    assert report["settings"]["mitm.domains"] == {"value": domains, "source": "file"}
    assert report["settings"]["passthrough"] == {"value": False, "source": "default"}
    assert report["settings"]["compress.cacheReadPrice"]["value"] is None
    assert report["overrides"]['providers["https://api.example"].models.large.context'] == 400_000
    assert "proxy is not used: set HTTPS_PROXY" in report["notices"]


def test_the_reference_names_every_key_and_variable():
    root = Path(__file__).parents[1]
    sources = [file for package in ("bili_mitm", "launchers") for file in (root / package).rglob("*.py")]
    variables = {name for file in sources for name in re.findall(r"\bBILI_[A-Z_]+", file.read_text("utf-8"))}
    reference = (root / "docs/configuration.md").read_text("utf-8")

    assert [name for name in (*COMPRESS, *FILE, *variables) if f"`{name}`" not in reference] == []
