"""The hosts whose TLS the proxy opens. Every other host is tunnelled unread."""

from collections.abc import Sequence

from bili_mitm import config
from bili_mitm.config.file import HOST_NAME
from bili_mitm.errors import BiliError

# `us-east5-aiplatform.googleapis.com` is no subdomain of `aiplatform.googleapis.com`, and a name constraint takes
# no pattern, so the CA has to name each of Vertex's regions.
VERTEX_REGIONS = {
    "africa": "south1",
    "asia": "east1 east2 northeast1 northeast2 northeast3 south1 south2 southeast1 southeast2",
    "australia": "southeast1 southeast2",
    "europe": "central2 north1 north2 southwest1 west1 west2 west3 west4 west6 west8 west9 west12",
    "me": "central1 central2 west1",
    "northamerica": "northeast1 northeast2",
    "southamerica": "east1 west1",
    "us": "central1 east1 east4 east5 south1 west1 west2 west3 west4",
}
VERTEX_HOSTS = tuple(
    f"{area}-{site}-aiplatform.googleapis.com" for area, sites in VERTEX_REGIONS.items() for site in sites.split()
)

# Those that OpenCode, Pi and Aider know by name. Each serves models, and little else.
OTHER_PROVIDERS = (
    *("openrouter.ai", "opencode.ai", "ai-gateway.vercel.sh", "gateway.ai.cloudflare.com", "router.huggingface.co"),
    *(f"api.{plan}githubcopilot.com" for plan in ("", "individual.", "business.", "enterprise.")),
    *("api.deepseek.com", "api.x.ai", "api.mistral.ai", "codestral.mistral.ai", "api.meta.ai"),
    *("api.moonshot.ai", "api.moonshot.cn", "api.kimi.com", "api.z.ai", "open.bigmodel.cn"),
    *("api.minimax.io", "api.minimaxi.com", "dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"),
    *("api.groq.com", "api.cerebras.ai", "api.fireworks.ai", "api.together.ai", "api.together.xyz"),
    *("api.deepinfra.com", "inference.baseten.co", "integrate.api.nvidia.com"),
)

PROVIDER_HOSTS = (
    "api.anthropic.com",
    "api.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "aiplatform.googleapis.com",
    "aiplatform.us.rep.googleapis.com",
    "aiplatform.eu.rep.googleapis.com",
    *VERTEX_HOSTS,
    *OTHER_PROVIDERS,
)


def opened_hosts(mitm_domains: Sequence[str] = ()) -> tuple[str, ...]:
    extra = [domain.lower() for domain in mitm_domains]
    for domain in extra:
        if not HOST_NAME.fullmatch(domain):
            raise BiliError(
                f"--mitm-domain takes a host name such as gateway.example.com, not {domain!r}. "
                "To reach an IP address, use the base URL http://127.0.0.1:<port>/bili/<its URL>."
            )
    return tuple(dict.fromkeys((*PROVIDER_HOSTS, *extra)))


def configured_hosts() -> tuple[str, ...]:
    """With those that the config file adds just now."""
    return opened_hosts(config.read().config.mitm.domains)
