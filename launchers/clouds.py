"""The clouds that serve Claude, and which of their hosts a run can be expected to use.

Each region or customer has a host of its own, so the proxy opens one only for a run whose settings lead there. A base
URL on AWS never gets the proxy's prefix: the client would sign that address, and the request could not pass untouched.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

type Env = Mapping[str, str]

HOST_NAME = re.compile(r"([a-z0-9]+(-+[a-z0-9]+)*\.)*[a-z][a-z0-9]*")
USUAL_REGION = "us-east-1"
AWS_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION", "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION")
AWS_SIGNS = (*AWS_REGIONS, "AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_BEARER_TOKEN_BEDROCK")
BEDROCK_REGIONS = {
    "af": "south-1",
    "ap": "east-2 northeast-1 northeast-2 northeast-3 south-1 south-2",
    "ap-southeast": "1 2 3 4 5 6 7",
    "ca": "central-1 west-1",
    "eu": "central-1 central-2 north-1 south-1 south-2 west-1 west-2 west-3",
    "il": "central-1",
    "me": "central-1 south-1",
    "mx": "central-1",
    "sa": "east-1",
    "us": "east-1 east-2 west-1 west-2 gov-east-1 gov-west-1",
}


class Cloud(NamedTuple):
    switch: str  # Claude Code's
    host: str  # with a place for the region or the resource
    base_urls: tuple[str, ...]  # the variables that replace that host
    signs: tuple[str, ...]  # any of these variables shows that a program may use it
    is_aws: bool = False


BEDROCK = Cloud(
    "CLAUDE_CODE_USE_BEDROCK",
    "bedrock-runtime.{}.amazonaws.com",
    ("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEDROCK_RUNTIME_ENDPOINT"),
    AWS_SIGNS,
    is_aws=True,
)
MANTLE = Cloud(
    "CLAUDE_CODE_USE_MANTLE",
    "bedrock-mantle.{}.api.aws",
    ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL",),
    AWS_SIGNS,
    is_aws=True,
)
ANTHROPIC_ON_AWS = Cloud(
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "aws-external-anthropic.{}.api.aws",
    ("ANTHROPIC_AWS_BASE_URL",),
    ("ANTHROPIC_AWS_WORKSPACE_ID", "ANTHROPIC_AWS_API_KEY"),
    is_aws=True,
)
FOUNDRY = Cloud(
    "CLAUDE_CODE_USE_FOUNDRY",
    "{}.services.ai.azure.com",
    ("ANTHROPIC_FOUNDRY_BASE_URL",),
    ("ANTHROPIC_FOUNDRY_RESOURCE",),
)
VERTEX = Cloud(
    "CLAUDE_CODE_USE_VERTEX", "{}-aiplatform.googleapis.com", ("ANTHROPIC_VERTEX_BASE_URL",), ("CLOUD_ML_REGION",)
)
ANTHROPIC_ON_GOOGLE = Cloud(
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "claude.googleapis.com",
    ("ANTHROPIC_GOOGLE_CLOUD_BASE_URL",),
    ("ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID", "ANTHROPIC_GOOGLE_CLOUD_PROJECT"),
)
CLOUDS = (BEDROCK, MANTLE, ANTHROPIC_ON_AWS, FOUNDRY, VERTEX, ANTHROPIC_ON_GOOGLE)


def is_on(env: Env, switch: str) -> bool:
    return env.get(switch, "").lower() not in ("", "0", "false")


def switched_on(env: Env) -> list[Cloud]:
    """Those that Claude Code is told to use."""
    return [cloud for cloud in CLOUDS if is_on(env, cloud.switch)]


def within_reach(env: Env, home: Path) -> list[Cloud]:
    """Those that a program with a choice of providers has settings for."""
    env = {"AWS_CONFIG_FILE": str(home / ".aws")} | dict(env) if (home / ".aws").is_dir() else env
    return [cloud for cloud in CLOUDS if any(map(env.get, (cloud.switch, *cloud.base_urls, *cloud.signs)))]


def hosts(cloud: Cloud, env: Env, home: Path) -> list[str]:
    """Those whose TLS the proxy must open."""
    named = [url.hostname or "" for url in signed_urls(cloud, env) if url.scheme == "https"]
    usual = [] if env.get(cloud.base_urls[0]) else _usual_hosts(cloud, env, home)
    return [host for host in map(str.lower, [*named, *usual]) if HOST_NAME.fullmatch(host)]


def bedrock_hosts() -> list[str]:
    return [BEDROCK.host.format(f"{area}-{site}") for area, sites in BEDROCK_REGIONS.items() for site in sites.split()]


def signed_urls(cloud: Cloud, env: Env) -> Iterator[SplitResult]:
    """Its base URLs that must keep their address."""
    for name in cloud.base_urls if cloud.is_aws else ():
        try:
            yield urlsplit(env.get(name, "").strip())
        except ValueError:
            continue


def aws_profile(env: Env, home: Path) -> Mapping[str, str]:
    """The run's section of AWS's config file."""
    import configparser  # only users of AWS should wait for this import

    name, file = env.get("AWS_PROFILE") or "default", configparser.RawConfigParser(strict=False)
    try:
        file.read(re.sub("^~(?=/)", lambda _: str(home), env.get("AWS_CONFIG_FILE") or "~/.aws/config"), "utf-8")
    except (configparser.Error, ValueError):
        return {}
    return next((file[section] for section in (f"profile {name}", name) if file.has_section(section)), {})


def _usual_hosts(cloud: Cloud, env: Env, home: Path) -> list[str]:
    if cloud is FOUNDRY:
        return [cloud.host.format(env.get("ANTHROPIC_FOUNDRY_RESOURCE", ""))]
    if cloud is VERTEX:  # "global", "us" and "eu" have hosts of another form, which the proxy always opens
        regions = [value for name, value in env.items() if name.startswith(("CLOUD_ML_REGION", "VERTEX_REGION_"))]
        return ["aiplatform.googleapis.com", *(cloud.host.format(region) for region in regions if "-" in region)]
    if not cloud.is_aws:
        return [cloud.host]
    profile = aws_profile(env, home)
    regions = [env[name] for name in AWS_REGIONS if env.get(name)]
    if not env.get("AWS_REGION"):  # the clients differ in what they fall back to
        regions += [profile.get("region", USUAL_REGION), USUAL_REGION]
    is_fips = "true" in (env.get("AWS_USE_FIPS_ENDPOINT", "").lower(), profile.get("use_fips_endpoint", "").lower())
    forms = {cloud.host, cloud.host.replace("-runtime", "-runtime-fips") if is_fips else cloud.host}
    return [form.format(region) for form in sorted(forms) for region in regions]
