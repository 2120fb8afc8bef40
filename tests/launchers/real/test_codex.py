import pytest

pytestmark = pytest.mark.agents

PROVIDER = """
model_provider = "{0}"
[model_providers."{0}"]
name = "Gateway"
env_key = "CODEX_API_KEY"
base_url = "https://gateway.test/v1"
"""


def test_the_declined_websocket_prints_no_error_and_bilis_server_is_named_to_the_model(make):
    codex = make("codex")

    prompt = codex.ask_through_bili()

    assert prompt.url == "https://api.openai.com/v1/responses"
    assert "mcp__bili" in prompt.text
    assert "responses_websocket" not in codex.done.stderr
    assert codex.changed_settings() == []


@pytest.mark.parametrize(
    ("login", "url"),
    [(False, "https://api.openai.com/v1/responses"), (True, "https://chatgpt.com/backend-api/codex/responses")],
)
def test_a_proxy_in_its_dotenv_file_becomes_the_way_out(make, simulator, login, url):
    codex = make("codex", login=login)
    codex.env["HTTPS_PROXY"] = codex.env["HTTP_PROXY"] = "http://127.0.0.1:9"
    codex.write(codex.home / ".codex/.env", f"HTTPS_PROXY={simulator.proxy_url}\nHTTP_PROXY={simulator.proxy_url}\n")

    assert codex.ask_through_bili().url == url


@pytest.mark.parametrize("name", ["corp", "gateway.corp"])
def test_a_profiles_custom_provider_goes_through_bili(make, name):
    codex = make("codex")
    codex.write(codex.home / ".codex/work.config.toml", PROVIDER.format(name))

    assert codex.ask_through_bili("-p", "work").url == "https://gateway.test/v1/responses"


def test_a_base_url_given_after_the_subcommand_goes_through_bili(make, simulator):
    codex = make("codex")

    done = codex.run("exec", "--skip-git-repo-check", "-c", f"openai_base_url={simulator.url}/v1", "Say hello.")

    assert " on 1 request" in done.stderr
    assert simulator.prompts[-1].url == f"{simulator.url}/v1/responses"


def test_a_project_cannot_choose_the_provider(make):
    codex = make("codex")
    config = codex.home / ".codex/config.toml"
    codex.write(config, f'{config.read_text()}[projects."{codex.project}"]\ntrust_level = "trusted"\n')
    codex.write(codex.project / ".codex/config.toml", PROVIDER.format("corp"))

    assert codex.ask_through_bili().url == "https://api.openai.com/v1/responses"
