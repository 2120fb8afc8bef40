"""Providers' errors, in the words that their users have reported."""

import json

import pytest

from bili_mitm.wires.refusals import Reason, Refusal, classify

TOO_LONG = "Invalid '{}': string too long. Expected a string with maximum length {}, but got a string with length 99."


def tokens(*sizes):
    return Refusal(Reason.TOKENS, *sizes)


def over(reason, limit=None):
    return Refusal(reason, limit=limit)


def long_string(field, most):
    error = {"message": TOO_LONG.format(field, most), "param": field, "code": "string_above_max_length"}
    return json.dumps({"error": error})


@pytest.mark.parametrize("status", [400, 500, 503])
@pytest.mark.parametrize(
    ("body", "read"),
    [
        ("prompt is too long: 210000 tokens \\u003e 200000 maximum", tokens(210000, 200000)),
        ("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", tokens(188240, 178667, 21333)),
        ("The input token count (1200) exceeds the maximum number of tokens allowed (1000).", tokens(1200, 1000)),
        ("because the input token count is 135538 but model only supports up to 131072.", tokens(135538, 131072)),
        ("maximum context length is 8192 tokens. However, your messages resulted in 9000", tokens(9000, 8192)),
        ('{"code": "context_length_exceeded"}', tokens()),
        ("Request payload size exceeds the limit: 4194304 bytes.", over(Reason.BYTES, 4194304)),
        (long_string("input[7].output", 10485760), over(Reason.BYTES, 10485760)),
        ("image dimensions exceed max allowed size for many-image requests: 2000 pixels", over(Reason.IMAGES, 20)),
        ("Too much media: 0 document pages + 101 images > 100", over(Reason.IMAGES, 100)),
        ("Too many images in request: 51, maximum allowed: 50.", over(Reason.IMAGES, 50)),
        ("Exceeded maximum number of images (50) allowed in the request.", over(Reason.IMAGES, 50)),
        ("At most 4 image(s) may be provided in one prompt.", over(Reason.IMAGES, 4)),
        ("Total number of images exceeds the maximum allowed of 8.", over(Reason.IMAGES, 8)),
        ("Invalid 'tools': array too long. Expected an array with maximum length 128, but", over(Reason.TOOLS, 128)),
        ("At most 128 function declarations can be specified.", over(Reason.TOOLS, 128)),
        ("Function tools with reasoning_effort are not supported for gpt-5.6-terra in /v1/chat", over(Reason.TOOLS)),
        ("registry.ollama.ai/library/gemma3:latest does not support tools", over(Reason.TOOLS)),
        ("The `content[].thinking` in the thinking mode must be passed back", over(Reason.THINKING_REQUIRED)),
        ("thinking is enabled but reasoning_content is missing in assistant tool call", over(Reason.THINKING_REQUIRED)),
        ("Item 'fc_1' was provided without its required 'reasoning' item: 'rs_1'.", over(Reason.THINKING_REQUIRED)),
        ("The encrypted content for item rs_1 could not be verified.", over(Reason.THINKING_INVALID)),
    ],
)
def test_plain_words_are_read_under_any_status_that_a_gateway_gives_them(status, body, read):
    assert classify(status, body) == read


@pytest.mark.parametrize(
    ("status", "body", "read"),
    [
        (400, '{"code": "string_above_max_length"}', over(Reason.BYTES)),
        (413, "", over(Reason.BYTES)),
        (413, "<html><title>413 Request Entity Too Large</title>", over(Reason.BYTES)),
        (413, "request_too_large: Request exceeds the maximum of 32 MB", over(Reason.BYTES)),
        (413, "on tokens per minute (TPM): Limit 8000, Requested 42084", tokens(None, 8000)),
        (413, '"tokens_limit_reached": Request body too large for gpt-5. Max size: 4000 tokens.', tokens(None, 4000)),
        (404, "No endpoints found that support tool use.", over(Reason.TOOLS)),
        (400, "messages.1.content.0: Invalid `signature` in `thinking` block", over(Reason.THINKING_INVALID)),
        (400, long_string("input[3].call_id", 64), over(Reason.OTHER)),
        (400, long_string("messages[3].tool_calls[0].id", 40), over(Reason.OTHER)),
        (400, long_string("tools[0].function.description", 1024), over(Reason.OTHER)),
        (400, long_string("metadata.context_window", 512), over(Reason.OTHER)),
        (400, '{"param": "input[3].call_id", "code": "string_above_max_length"}', over(Reason.OTHER)),
        (400, "Function call is missing a thought_signature in functionCall parts.", over(Reason.THINKING_REQUIRED)),
        (403, "The request signature we calculated does not match", over(Reason.OTHER)),
        (400, "unknown model", over(Reason.OTHER)),
        pytest.param(422, "no field" + " " * 4000 + "the context size is 4096", over(Reason.OTHER), id="quoting"),
        (429, "too many tokens per minute", None),
        (503, "Too many tokens, please wait before trying again.", None),
        (500, "context deadline exceeded while thinking", None),
        (404, "model not found", None),
        (401, "invalid signature", None),
    ],
)
def test_other_errors_teach_no_window(status, body, read):
    assert classify(status, body) == read


@pytest.mark.parametrize(
    ("message", "read"),
    [
        (
            "maximum context length is 65536 tokens. However, you requested 70000 tokens (62000 in the messages, "
            "8000 in the completion).",
            tokens(62000, 57536, 8000),
        ),
        (
            "maximum context length is 32000 tokens. However, you requested about 41000 tokens (39000 of text input, "
            "1000 of tool input, 1000 in the output).",
            tokens(40000, 31000, 1000),
        ),
        (
            "maximum context length is 4096 tokens and your request has 3104 input tokens (1000 > 4096 - 3104).",
            tokens(3104, 3096, 1000),
        ),
        (
            'exceeds the available context size", "n_prompt_tokens": 9000, "n_ctx": 8192',
            tokens(9000, 8192),
        ),
        ("maximum prompt length is 131072 but the request contains 537812 tokens", tokens(537812, 131072)),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", tokens(9000, 8192)),
        ("Prompt contains 9000 tokens, too large for model with 8192 maximum context length", tokens(9000, 8192)),
        ("Your request exceeded model token limit: 8192 (requested: 9000)", tokens(9000, 8192)),
        ("prompt token count of 9000 exceeds the limit of 8192", tokens(9000, 8192)),
        ("Range of input length should be [1, 30720]", tokens(None, 30720)),
        ("Please reduce the length of the messages or completion.", tokens()),
        (
            "maximum context length is 4096 tokens and your request has 9 input tokens (8000 > 4096 - 9).",
            over(Reason.OTHER),
        ),
    ],
)
def test_each_servers_overflow_is_read(message, read):
    assert classify(400, message) == read
