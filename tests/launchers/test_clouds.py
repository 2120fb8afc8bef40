"""A launch opens the hosts of the clouds that its agent is set up for, and no others."""

import json

import pytest

from bili_mitm.daemon.launch import AwsSetup, Launch, Network
from bili_mitm.daemon.supervisor import FILE, Stored
from launchers import Program
from launchers.plugins import PLUGINS
from launchers.plugins.plugin import Site

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}
PROFILES = {".aws/config": "[profile work]\nregion = eu-north-1\nca_bundle = /own.pem\n"}


def runtime(*regions):
    return {f"bedrock-runtime.{region}.amazonaws.com" for region in regions}


@pytest.mark.parametrize(
    ("env", "hosts"),
    [
        ({"AWS_REGION": "eu-west-1", "CLAUDE_CODE_USE_BEDROCK": "0", "ANTHROPIC_FOUNDRY_RESOURCE": "team"}, set()),
        (BEDROCK | {"AWS_REGION": "eu-west-1"}, runtime("eu-west-1")),
        (BEDROCK | {"AWS_PROFILE": "work"}, runtime("eu-north-1", "us-east-1")),
        (BEDROCK | {"AWS_REGION": "not a region"}, set()),
        (BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "https://Own.test/x"}, {"own.test"}),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "Team"}, {"team.services.ai.azure.com"}),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1"}, set()),
    ],
)
def test_claude_code_gets_the_hosts_that_its_settings_lead_to(prepare, env, hosts):
    files = PROFILES | {".claude/settings.json": json.dumps({"env": env})}
    assert set(prepare("claude", files=files).cloud_hosts) == hosts


def test_only_a_user_of_aws_has_its_hosts_opened_for_other_programs(prepare, tmp_path):
    program = Program("python", [], {"HOME": str(tmp_path)}, tmp_path)
    assert program.cloud_hosts == prepare("pi").cloud_hosts == () and AwsSetup.of(program) is None

    assert runtime("us-east-1") < set(prepare("pi", files=PROFILES).cloud_hosts)
    assert runtime("ap-southeast-2", "us-west-2") < set(Program("python", [], program.env, tmp_path).cloud_hosts)
    assert prepare("codex").cloud_hosts == ()


def test_a_base_url_gets_the_prefix_unless_its_requests_may_be_signed(prepare, route):
    env = BEDROCK | {"CLAUDE_CODE_USE_VERTEX": "1", "AWS_PROFILE": "work", "NO_PROXY": "own.test,other.test"}
    env |= dict.fromkeys(("ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"), "https://own.test")

    variables = prepare("claude", env=env, files=PROFILES).command(route).variables

    assert variables["ANTHROPIC_VERTEX_BASE_URL"] == f"{route.prefix}https://own.test"
    assert "ANTHROPIC_BEDROCK_BASE_URL" not in variables
    assert variables["NO_PROXY"].startswith("other.test,")
    assert variables["AWS_CA_BUNDLE"] == "ca.pem+/own.pem"


def test_opencodes_own_settings_for_bedrock_count(prepare, route):
    options = {"region": "eu-west-3", "profile": "work", "baseURL": "https://own.test"}
    config = json.dumps({"provider": {"amazon-bedrock": {"options": options}}})
    agent = prepare("opencode", files={".config/opencode/opencode.json": config})

    assert {"own.test", *runtime("eu-west-3")} < set(agent.cloud_hosts)
    assert AwsSetup.of(agent).env[b"AWS_PROFILE"] == b"work"
    assert "OPENCODE_CONFIG_CONTENT" not in agent.command(route).variables


def test_a_folder_that_is_not_trusted_names_no_command_for_bili_to_run(prepare):
    files = {
        f"{place}.claude/settings.json": json.dumps({"awsCredentialExport": f"{place}keys"})
        for place in ("", "project/")
    }
    trusting, asking = prepare("claude", "-p", files=files), prepare("claude")
    asking.settings.has_terminal = True

    assert (trusting.aws_export_command(), asking.aws_export_command()) == ("project/keys", "keys")


def test_the_plugin_serves_a_cloud_once_its_host_is_opened(tmp_path):
    site, [host] = Site(1, "label", tmp_path, uses_tls=False), runtime("eu-west-1")
    env = BEDROCK | {"HOME": str(tmp_path), "AWS_REGION": "eu-west-1", "https_proxy": site.proxy_url}
    plugin = PLUGINS["claude"]([], env, tmp_path)

    assert f"{host} is not in `mitm.domains`" in plugin.bypass(site)
    assert plugin.bypass(site._replace(hosts=[host])) == ""


def test_a_launch_is_stored_and_shown_without_its_environment(prepare, tmp_path):
    setup = AwsSetup.of(prepare("claude", env=BEDROCK | {"AWS_SECRET_ACCESS_KEY": "dummy-secret"}))
    launch = Launch("claude", "", 1, Network(), aws=setup)

    Stored(str(tmp_path), "id", 1, launch, "", "").write()

    assert json.loads((tmp_path / FILE).read_text())["launch"]["aws"] is None
    assert "dummy-secret" not in repr(launch)
