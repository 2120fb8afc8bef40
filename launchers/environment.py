"""Proxy variables: which hosts stay exempt, and how a process below the agent gets the user's own values back."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping

LOOPBACK = ("localhost", "127.0.0.1", "::1")
UNDO = "BILI_UNDO"  # JSON: each variable that a launcher set -> [its value now, the user's own or null]
# The variables from which the providers' SDKs and LiteLLM take a base URL.
BASE_URLS = (
    *("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "GOOGLE_GEMINI_BASE_URL"),
    *("GEMINI_API_BASE", "AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", "OPENROUTER_API_BASE", "DEEPSEEK_API_BASE"),
    *("GROQ_BASE_URL", "GROQ_API_BASE", "XAI_API_BASE", "MISTRAL_API_BASE", "LM_STUDIO_API_BASE"),
    *("HOSTED_VLLM_API_BASE", "LITELLM_PROXY_API_BASE"),
)

_PREFIX = re.compile(r"^https?://(127\.0\.0\.1|localhost):\d+/bili/(~[^/]+/)?(?=https?://)")


def no_proxy_entries(value: str) -> list[str]:
    return value.replace(",", " ").split()


def covers(entry: str, host: str) -> bool:
    """Whether some agent could read a NO_PROXY entry as matching the host, or one of its regional names."""
    suffix = re.sub(r":\d+$", "", entry.lower()).lstrip("*.")
    return host.endswith(suffix) or suffix.endswith(host)


def exemptions(env: Mapping[str, str], hosts: Iterable[str]) -> str:
    """The user's NO_PROXY without the provider, and with loopback.

    Dropping an entry is safe: the proxy is given the whole list, and connects to those hosts directly itself.
    """
    entries = no_proxy_entries(f"{env.get('NO_PROXY', '')},{env.get('no_proxy', '')}")
    kept = [entry for entry in entries if not any(covers(entry, host) for host in hosts)]
    return ",".join(dict.fromkeys([*kept, *LOOPBACK]))


def without_loopback(no_proxy: str) -> str:
    return ",".join(entry for entry in no_proxy_entries(no_proxy) if entry not in LOOPBACK)


def unprefixed(url: str) -> str:
    """The real address behind a base URL that already points at a bili, which would otherwise fold it twice."""
    return _PREFIX.sub("", url)


def applied(env: Mapping[str, str], variables: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """The agent's environment, with a note of the `own` values that the variables hide."""
    return {**env, **variables, UNDO: json.dumps({name: [value, own.get(name)] for name, value in variables.items()})}


def restored(env: Mapping[str, str]) -> dict[str, str]:
    """The environment without what an enclosing launch set. A variable that was changed since then is kept."""
    own = dict(env)
    try:
        changes = [(name, ours, theirs) for name, (ours, theirs) in json.loads(own.pop(UNDO, "{}")).items()]
    except (ValueError, TypeError, AttributeError):
        return own
    for name, ours, theirs in changes:
        if own.get(name) == ours:
            del own[name]
            if isinstance(theirs, str):
                own[name] = theirs
    return own


def restoring_script(variables: Mapping[str, str], own: Mapping[str, str]) -> str:
    """`restored` for a POSIX shell. A sandbox sets a proxy of its own for each command, and that one must stay."""
    lines = []
    for name, value in variables.items():
        restore = f"export {name}={shlex.quote(own[name])}" if name in own else f"unset {name}"
        lines.append(f'if [ "${{{name}-}}" = {shlex.quote(value)} ]; then {restore}; fi\n')
    return "".join(lines)
