"""What a cloud changes about a model: it may hide the name, and it charges more for staying in one region."""

import re

from msgspec import structs

from bili_mitm.config import Compress
from bili_mitm.models import catalog

SOME_CLAUDE = "claude"  # which gets the strictest of Claude's rules, and no price
BEDROCK_URL = re.compile(r"//([\w-]+\.)?bedrock-(runtime|mantle)[.-]|/model/.+/(invoke|converse|count-tokens)")
BEDROCK_ID = re.compile(r"(^|[/.])(anthropic|amazon)\.")
VERTEX_REGION = re.compile(r"//([\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com|/locations/(?!global/)")
FOUNDRY_URL = re.compile(r"\.azure\.com(:\d+)?/anthropic/")
INVOKE_URL = re.compile(r"/model/.+/invoke")
OTHER_URLS = re.compile(r"/publishers/anthropic/|//(aws-external-anthropic\.|claude\.googleapis\.com)")


def is_cloud(url: str) -> bool:
    return any(pattern.search(url) for pattern in (BEDROCK_URL, FOUNDRY_URL, OTHER_URLS))


def regional_premium(name: str, settings: Compress, url: str) -> float:
    """What the model costs at this URL, where its list price is 1.

    On Bedrock all but the `global.` profiles are regional. Anthropic's price list gives Vertex's regional endpoints
    the same premium, for the same models.
    """
    model, names = settings.base_model or name, f"{name} {settings.base_model}"
    is_on_bedrock = BEDROCK_URL.search(url) or BEDROCK_ID.search(model)
    is_regional = not re.search(r"\bglobal\.", names) if is_on_bedrock else VERTEX_REGION.search(url)
    return catalog.regional_premium(model) if is_regional else 1


def is_unnamed(name: str, settings: Compress, url: str) -> bool:
    """Whether this is a deployment's or a profile's name that leads to no model, and the user has said no more."""
    is_said = settings.base_model or (settings.input_price is not None and settings.output_price is not None)
    return bool(not is_said and (FOUNDRY_URL.search(url) or BEDROCK_URL.search(url)) and not catalog.knows(name))


def assuming_claude(name: str, settings: Compress, url: str) -> Compress:
    """The settings, with a name that does not say Claude taken for one where the URL serves nothing else."""
    is_claude = FOUNDRY_URL.search(url) or INVOKE_URL.search(url)
    if settings.base_model or not is_claude or SOME_CLAUDE in name.lower():
        return settings
    return structs.replace(settings, base_model=SOME_CLAUDE)
