"""Refuses a request that passes a limit, in the words of each API."""

from bili_mitm.simulator.api import Api, Rejected, require
from bili_mitm.simulator.reading import Reading
from bili_mitm.simulator.rules import Rules

VERTEX_OVERFLOW = (
    "Unable to submit request because the input token count is {} but model only supports up to {}. "
    "Reduce the input token count and try again."
)
TOO_MANY_IMAGES = {
    "anthropic": "Too much media: 0 document pages + {count} images > {most}",
    "converse": "Too much media: 0 document pages + {count} images > {most}",
    "responses": "Exceeded maximum number of images ({most}) allowed in the request.",
    "chat": "Too many images in request: {count}, maximum allowed: {most}.",
    "gemini": "Unable to submit request because it has more than {most} images.",
}
TOO_MANY_TOOLS = (
    "Invalid 'tools': array too long. Expected an array with maximum length {most}, "
    "but got an array with length {count} instead."
)


def check(api: Api, reading: Reading, rules: Rules, window: int) -> None:
    if (most := rules.most_tools) is not None:
        words = TOO_MANY_TOOLS if most else "This model does not support tools"
        require(len(reading.tools) <= most, words.format(count=len(reading.tools), most=most))
    if (most := rules.most_images) is not None:
        require(reading.images <= most, TOO_MANY_IMAGES[api.name].format(count=reading.images, most=most))
    if reading.tokens > window:
        rejection = api.overflow(reading.tokens, window)
        words = VERTEX_OVERFLOW.format(reading.tokens, window) if rules.vertex_wording else str(rejection)
        raise Rejected(words, rejection.code, rules.overflow_status)
