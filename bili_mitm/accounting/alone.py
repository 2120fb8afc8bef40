"""Estimates what a request would have used had the agent been alone, and compacted by itself."""

from dataclasses import dataclass

from bili_mitm.wires.base import Usage

SUMMARY_TOKENS = 3000  # assumed, for the agent's own summary


def compacts_at(wire: str, window: int) -> int:
    """As observed in Claude Code, Gemini CLI and Codex. Other clients are taken to do as Codex does."""
    if wire == "anthropic":
        return max(window - 33_000, window * 4 // 5)
    return window // 2 if wire == "gemini" else window * 9 // 10


def summary_tokens(window: int) -> int:
    return min(SUMMARY_TOKENS, window // 20)


@dataclass(frozen=True)
class Alone:
    """The agent's own request, in the provider's tokens, beside what the provider reported for bili's."""

    size: int
    new: int  # added since the last request
    preamble: int
    reported: Usage

    def cached(self, *, warm: bool | None) -> int:
        """With `warm` None, bili's view has only grown, so its hit or miss is what the agent would have met."""
        seen = self.reported
        if warm is False or (warm is None and seen.cache_read < (self.preamble + seen.input - self.new) / 2):
            return min(seen.cache_read, self.size)
        return max(0, self.size - (self.new if warm else seen.input - seen.cache_read))

    def usage(self, size: int, cached: int) -> Usage:
        """The rest is written to the cache as far as the provider charged for that in bili's request."""
        seen, cached = self.reported, min(cached, size)
        never_written = seen.input - seen.cache_read - seen.cache_write
        return Usage(size, cached, max(0, size - cached - never_written) if seen.cache_write else 0)

    def compacted(self, cached: int, restart: int, limit: int, summary: int) -> list[Usage]:
        """The request for a summary of all but the newest exchange, and the first request after it."""
        older = min(max(0, self.size - self.new), limit)
        asking = Usage(older, min(cached, older), output=summary)
        return [asking, self.usage(restart, min(cached, self.preamble))]
