"""The rules that only some providers, gateways or accounts have. Each is off unless a test asks for it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    most_bytes: int | None = None  # of a body. A gateway answers more with 413 and a page of its own.
    most_images: int | None = None
    most_tools: int | None = None  # 128 at OpenAI; 0 for a model that takes none
    overflow_status: int = 400  # some gateways and local servers say 500 or 503
    vertex_wording: bool = False  # of an overflow
    requires_thinking: bool = False  # DeepSeek's Messages endpoint: each call needs its thinking, which binds nothing
    no_tools_while_reasoning: bool = False  # OpenAI's Chat Completions, unless `reasoning_effort` is "none"
    iterations: int = 1  # passes over the prompt for each Messages reply, as with a server's tool. Usage sums them.
