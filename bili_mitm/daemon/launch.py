"""What a launcher and the proxy tell each other about one run of an agent."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec import Struct, field

from bili_mitm.accounting.bills import Line
from bili_mitm.accounting.quota import Window
from bili_mitm.config import Config
from bili_mitm.errors import BiliError

if TYPE_CHECKING:
    from launchers import Agent

CA_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE")


class Network(Struct, frozen=True):
    """How the user's own environment reaches the outside."""

    https_proxy: str | None = None
    http_proxy: str | None = None
    no_proxy: str = ""
    ca_files: tuple[str, ...] = ()  # PEM files to trust beside the default roots
    ca_dirs: tuple[str, ...] = ()  # likewise, folders in OpenSSL's hashed layout

    def __post_init__(self) -> None:
        if not all(map(_is_proxy_url, filter(None, (self.https_proxy, self.http_proxy)))):
            raise ValueError("a proxy must be an http:// or https:// URL")

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> "Network":
        """Lower case beats upper case, as in curl. A CA path that does not exist is left out."""
        ca_files = [Path(env[name]).absolute() for name in CA_VARIABLES if env.get(name)]
        ca_dirs = [Path(entry).absolute() for entry in env.get("SSL_CERT_DIR", "").split(os.pathsep) if entry]
        return cls(
            # Claude Code sends https through HTTP_PROXY when nothing else is set.
            https_proxy=_proxy_url(env, "https_proxy", "all_proxy", "http_proxy"),
            http_proxy=_proxy_url(env, "http_proxy", "all_proxy"),
            no_proxy=env.get("no_proxy") or env.get("NO_PROXY", ""),
            ca_files=tuple(dict.fromkeys(str(path) for path in ca_files if path.is_file())),
            ca_dirs=tuple(str(path) for path in ca_dirs if path.is_dir()),
        )


def _proxy_url(env: Mapping[str, str], *names: str) -> str | None:
    """The first of these variables that is set. Errors name it but never quote it, as it may hold a password."""
    name = next((cased for name in names for cased in (name, name.upper()) if env.get(cased, "").strip()), None)
    if name is None:
        return None
    url = env[name].strip()
    url = url if "://" in url else f"http://{url}"
    if url.lower().startswith("socks"):
        raise BiliError(
            f"{name} names a SOCKS proxy, which bili cannot use. "
            f"Set {names[0].upper()} to an http:// or https:// proxy; most SOCKS tools offer one too."
        )
    if not _is_proxy_url(url):
        raise BiliError(f"{name} is not a proxy URL. Write it as http://[user:password@]host:port.")
    return url


def _is_proxy_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


class AwsSetup(Struct, frozen=True):
    """What an agent resolves its AWS credentials from. It may hold them, so it is kept in memory alone."""

    env: dict[bytes, bytes]  # a variable need not be text
    folder: str
    export_command: str = ""  # prints credentials that take the place of all others

    @classmethod
    def of(cls, agent: "Agent") -> "AwsSetup | None":
        if not any(cloud.is_aws for cloud in agent.clouds):
            return None
        env = {os.fsencode(name): os.fsencode(value) for name, value in agent.cloud_env.items()}
        return cls(env, str(agent.cwd), agent.aws_export_command())

    def __repr__(self) -> str:
        return "AwsSetup(...)"


class Launch(Struct, frozen=True):
    agent: str
    project: str
    pid: int  # of the launcher: the launch is over when this process is gone
    network: Network
    config: Config | None = None  # None: the user has no config file, so the proxy's own settings apply
    attached: tuple[int, ...] = ()  # the archive's branches that new conversations can search and open
    compacts: bool = True  # False: the user has switched the agent's own compaction off
    window: int = 0  # the one that the user has told the agent to assume, in place of its model's
    folder: str = ""  # a launcher's private one, from which a supervisor can take the launch over
    cloud_hosts: tuple[str, ...] = ()  # which a proxy that is started for it opens beside the usual ones
    aws: AwsSetup | None = None


class Tally(Struct):
    """What went through the proxy, for one launch or for all."""

    requests: int = 0  # all the model requests that came, whatever became of them
    folds: int = 0
    alone_tokens: int = 0  # what the agent alone would have sent, as `bili stats` estimates it
    view_tokens: int = 0  # what the provider was sent, bili's own rounds included
    observed: int = 0  # the requests that went unchanged, under passthrough
    subscription: bool = False  # a request carried a subscription login
    tunnelled: list[str] = field(default_factory=list)  # the hosts that were reached through it unread
    problems: list[str] = field(default_factory=list)  # each fallback and failure, once, in words for the user
    fallbacks: int = 0  # how often any of them has happened
    last_problem: str = ""
    last_problem_at: float = 0
    billed: int = 0  # the requests that are in `spent`
    spent: Line = field(default_factory=Line)  # just what they added to `bili stats`
    quota: list[Window] = field(default_factory=list)
    session: str = ""  # the agent's id for the conversation of its latest turn, a subagent's aside
    history: int = 0  # the sizes of that turn, in tokens
    view: int = 0
