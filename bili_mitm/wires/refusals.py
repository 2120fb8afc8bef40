"""Reads from a provider's error why it refused a request, and the limits that it names.

Each server words its errors in its own way, and gateways wrap them under other statuses, so the words decide.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

MESSAGE_CHARS = 4000  # some servers go on to quote the request, whose words prove nothing
REFUSED = (400, 403, 413, 422)
MAYBE_REFUSED = (404, 500, 502, 503)  # from gateways and local servers, and only if the words leave no doubt
MANY_IMAGES = 20  # Anthropic takes only small images in a request with more


class Reason(Enum):
    TOKENS = auto()  # more than the model's window
    BYTES = auto()  # the body, or one string in it, is too large. That says nothing of the window.
    IMAGES = auto()  # too many of them
    TOOLS = auto()  # too many of them, or the endpoint takes none
    THINKING_INVALID = auto()  # earlier thinking does not verify, and must be left out
    THINKING_REQUIRED = auto()  # a reply came back without its thinking
    OTHER = auto()


@dataclass(frozen=True)
class Refusal:
    reason: Reason
    size: int | None = None  # the request's tokens
    window: int | None = None  # less the room that the request keeps for its reply, where the provider counts that
    reserved: int = 0  # that room
    limit: int | None = None  # the most bytes, images or tools that the provider takes


def _pattern(words: str) -> re.Pattern[str]:
    """With its numbers and gaps bounded, so that a search takes linear time."""
    return re.compile(words.replace(r"\d+", r"\d{1,12}").replace(".*?", ".{0,200}?"), re.I | re.S)


# An id or a name over its length says nothing of the request's size. Only a field that holds content does.
LONG_FIELD = _pattern(
    r"\b(\w{1,64})\W{1,6}string (?:too long|should have at most)"
    r'|"param\\?":\s*\\?"[^"]{0,200}?\b(\w{1,64})\\?".*?string_above_max_length'
)
CONTENT_FIELDS = ("content", "input", "output", "text", "arguments", "instructions", "url", "image_url", "file_data")
THROTTLED = _pattern(r"please wait|throttl|rate.?limit|per (minute|day)|overloaded")
# Bedrock says "Too many tokens" of a rate limit, and AWS answers 403 to credentials that no other request would mend.
NOT_THE_REQUEST = _pattern(
    r"throttlingException|too many tokens(, please wait| per)|security token included in the request"
    r"|signature expired|bearer token has expired"
)
# The first match applies.
WORDINGS = {
    Reason.TOKENS: _pattern(
        r"(prompt|input)( is)? too long|context[_ ](length|window|size|limit)|exceeds the maximum number of tokens"
        r"|too many (input )?tokens|maximum (prompt|allowed input|model) length|prompt exceeds max|\(TPM\): Limit"
        r"|reduce the length of the messages|model token limit|prompt token count|range of input length"
        r"|input token count|tokens_limit_reached"
    ),
    Reason.IMAGES: _pattern(
        r"many-image requests|too (many|much) (images|media)|(maximum|max|total) number of (input )?images"
        r"|(at most|more than|up to|maximum of) \d+ image"
    ),
    Reason.TOOLS: _pattern(
        r"\b(tools|functions)\W{1,6}(array too long|maximum number of items)|too many (tools|functions)"
        r"|(maximum|max) (number of )?tools|(at most|more than|up to|maximum of) \d+ (tools|function)"
        r"|function tools .*?not supported|not support (tools|tool use|tool call|function call)|support tool use"
        r"|(tools?|tool use|(tool|function) calling)\W{1,4}(is|are) (not supported|not enabled|unsupported)"
        r"|--enable-auto-tool-choice|tools param requires"
    ),
    Reason.BYTES: _pattern(
        r"request_too_large|payload size exceeds|(entity|payload|body|content) (is )?too large|string_above_max_length"
        r"|too many total text bytes|at 'body' failed to satisfy"
    ),
    Reason.THINKING_REQUIRED: _pattern(
        r"must be passed back|reasoning_content\W{1,3}is missing|missing\W{1,3}reasoning_content"
        r"|must start with a thinking block|expected `thinking`|required \W{1,2}reasoning\W{1,2} item"
        r"|missing a thought_signature"
    ),
    Reason.THINKING_INVALID: _pattern(
        r"encrypted[_ ](content|reasoning)|prefix_mismatch|item with id \W{1,2}rs_|of type \W{1,2}reasoning"
    ),
}
ABOUT_THINKING = _pattern(r"signature|thinking|connector_text")
LIMIT = _pattern(
    r"(?:maximum length|maximum allowed(?: of|:)?|maximum of|at most|more than|up to|limit(?: of| is|:)|items is"
    r"|number of images \(|images >) ?(\d+)\b(?! ?[kmg]i?b)"
)
# The first match applies, so each wording that names more comes before those that name less.
SIZES = [
    _pattern(words)
    for words in (
        r"(?P<size>\d+) tokens > (?P<window>\d+)",  # Anthropic
        r"(?P<size>\d+) \+ (?P<output>\d+) > (?P<window>\d+)",  # Anthropic
        r"token count \((?P<size>\d+)\).*?\((?P<window>\d+)\)",  # Google
        r"token count is (?P<size>\d+) but .*?up to (?P<window>\d+)",  # Vertex
        r"\((?P<output>\d+) > (?P<window>\d+) - (?P<size>\d+)\)",  # vLLM
        # OpenAI, DeepSeek, vLLM, OpenRouter and xAI
        r"length is (?P<window>\d+) .*?requested (about )?(?P<total>\d+) tokens \(.*?(?P<output>\d+) in the (comp|out)",
        r"length is (?P<window>\d+) .*?requested (?P<output>\d+) output .*?(?P<size>\d+) input tokens",
        r"length is (?P<window>\d+) .*?(resulted in|request has|request contains) (?P<size>\d+)",
        r"limit of (?P<window>\d+) tokens.*?resulted in (?P<size>\d+)",
        r'"n_prompt_tokens\\?":\s*(?P<size>\d+),\s*\\?"n_ctx\\?":\s*(?P<window>\d+)',  # llama.cpp
        r"\((?P<size>\d+) tokens\) .*?context (size|length) \((?P<window>\d+)",  # llama.cpp, Together
        r"contains (?P<size>\d+) tokens.*?with (?P<window>\d+) maximum",  # Mistral
        r"token limit: (?P<window>\d+) \(requested: (?P<size>\d+)",  # Kimi
        r"(count of|length) (?P<size>\d+) exceeds .*?of (?P<window>\d+)",  # Copilot, OpenRouter
        r"\(TPM\): Limit (?P<window>\d+), Requested",  # Groq's 413: no wait lets a larger request through
        r"(length is|size is|max size:|length of|limit of|allowed|should be \[1,) \(?(?P<window>\d{4,12})",
    )
]


def classify(status: int, body: str) -> Refusal | None:
    """Why the provider refused a request. None if the error is not about the request, so no change to it can help."""
    words = body[:MESSAGE_CHARS].replace("\\u003e", ">").replace("\\u0027", "'")
    refused = status in REFUSED
    if NOT_THE_REQUEST.search(words) or (not refused and (status not in MAYBE_REFUSED or THROTTLED.search(words))):
        return None
    if (field := LONG_FIELD.search(words)) and (field[1] or field[2]) not in CONTENT_FIELDS:
        return Refusal(Reason.OTHER) if refused else None
    reason = next((reason for reason, wording in WORDINGS.items() if wording.search(words)), None)
    if reason is Reason.TOKENS:
        return _too_many_tokens(words) or (Refusal(Reason.OTHER) if refused else None)
    if reason in (Reason.BYTES, Reason.IMAGES, Reason.TOOLS):
        return Refusal(reason, limit=_limit(words))
    if reason:
        return Refusal(reason)
    if status == 413:
        return Refusal(Reason.BYTES)
    if status != 403 and refused and ABOUT_THINKING.search(words):  # a 403 speaks of the request's own signature
        return Refusal(Reason.THINKING_INVALID)
    return Refusal(Reason.OTHER) if refused else None


def _too_many_tokens(words: str) -> Refusal | None:
    """None if the request asks for a reply longer than the window, which no fold can cure."""
    found = next(filter(None, (pattern.search(words) for pattern in SIZES)), None)
    if found is None:
        return Refusal(Reason.TOKENS)
    sizes = {name: int(value) for name, value in found.groupdict().items()}
    output = sizes.get("output", 0)
    if output >= sizes["window"]:
        return None
    size = sizes["total"] - output if "total" in sizes else sizes.get("size")
    return Refusal(Reason.TOKENS, size, sizes["window"] - output, output)


def _limit(words: str) -> int | None:
    if "many-image" in words:
        return MANY_IMAGES
    found = LIMIT.search(words)
    return int(found[1]) if found else None
