"""Tells a subscription from a key that pays by the token. Under a subscription bili sends no request of its own."""

import re
from collections.abc import Mapping

KEY_HEADERS = ("authorization", "x-api-key")
# A login with Claude, then the keys of Alibaba's and MiniMax's coding plans.
PLAN_KEY = re.compile(r"(bearer +)?sk-(ant-oat|sp-|cp-)", re.I)
# Codex with a ChatGPT login, and the clients of GitHub Copilot, whatever gateway they go through.
PLAN_HEADERS = ("chatgpt-account-id", "copilot-integration-id", "x-initiator")
PLAN_URL = re.compile(
    r"^https?://([^/]*\.)?(chatgpt\.com|githubcopilot\.com|ghe\.com|portal\.qwen\.ai)[:/]"
    r"|/backend-api/codex/|/v1internal:"  # a ChatGPT login, and Google's Code Assist
    r"|/coding[-./]|(\.z\.ai|\.bigmodel\.cn)/api/anthropic/|opencode\.ai/zen/go/",  # coding plans
    re.I,
)
# The clouds bill by the token, and their URLs hold names that the customer chose, such as "coding-team".
CLOUD_URL = re.compile(r"^https://[^/]+\.(azure\.com|amazonaws\.com|api\.aws)[:/]|/projects/[^/]+/locations/", re.I)


def is_subscription(url: str, headers: Mapping[str, str]) -> bool:
    return not CLOUD_URL.search(url) and (
        any(PLAN_KEY.match(headers.get(name, "")) for name in KEY_HEADERS)
        or any(name in headers for name in PLAN_HEADERS)
        or "oauth-" in headers.get("anthropic-beta", "")  # a gateway may hold the token itself
        or bool(PLAN_URL.search(url.partition("?")[0]))
    )
