"""Reads a Messages request in cache order (tools, system, messages), checking each thinking signature on the way."""

from bili_mitm.simulator.api import Rejected, Request, require, version
from bili_mitm.simulator.apis.anthropic_rules import THINKING, blocks
from bili_mitm.simulator.reading import Json, Lease, Reading, Tariff, canonical, chain, image_tokens
from bili_mitm.simulator.script import Result
from bili_mitm.simulator.seals import unseal

LEASES = {"5m": Lease(300, 1.25), "1h": Lease(3600, 2)}
LOOKBACK = 20
BILLING_HEADER = "x-anthropic-billing-header:"
BINDING_BETA = "thinking-binding-controls-2026-08-01"


def _binds_thinking(model: str) -> bool:
    return version(model) >= ((5, 1) if "fable" in model else (5, 5))


def _tariff(model: str) -> Tariff:
    if not _binds_thinking(model):
        return Tariff(read=0.1, output=5, least_cached=4096 if "haiku" in model else 1024)
    read = 0.025 if "fable" in model else 0.05 if "opus" in model else 0.1
    return Tariff(read, output=5, least_cached=512)


def _unmarked(block: Json) -> Json:
    """A block without what may change freely: its breakpoint, and the choice of string or list for its content."""
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    if block.get("type") == "tool_result":
        bare["content"] = [_unmarked(part) for part in blocks(block.get("content"))]
    return bare


class Reader:
    def __init__(self, request: Request) -> None:
        self._body = body = request.body
        may_call = body.get("tool_choice", {}).get("type") != "none"
        self._reading = Reading(body["model"], _tariff(body["model"]), bool(body.get("stream")), may_call)
        self._reading.passes = request.rules.iterations
        self._binds = _binds_thinking(body["model"]) and not request.rules.requires_thinking
        self._takes_unsigned = request.rules.requires_thinking
        self._tools = {tool["name"]: _unmarked(tool) for tool in body.get("tools", ())}
        self._calls: dict[str, str] = {}
        self._kinds: list[str] = []  # of each piece
        self._prefix = ""  # a hash of what a signature binds: all that was read so far, thinking aside
        self._last_thinking: str | None = None
        self._dropped: list[Json] = []
        on_mismatch = body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior")
        beta = BINDING_BETA in request.headers.get("anthropic-beta", "")
        require(beta or not on_mismatch, f"thinking.block_binding needs the beta {BINDING_BETA}")
        self._drops_mismatches = on_mismatch == "drop_block"

    def read(self) -> Reading:
        body, reading = self._body, self._reading
        for tool in body.get("tools", ()):
            reading.tools.append(tool["name"])
            if not tool.get("defer_loading"):  # a deferred tool enters the prompt where it is referenced
                self._add("tools", tool, canonical(_unmarked(tool)))
        for index, block in enumerate(blocks(body.get("system"))):
            if index or not block["text"].startswith(BILLING_HEADER):  # the server strips it by position
                self._add("instructions", block, block["text"])
        for index, message in enumerate(body["messages"]):
            for position, block in enumerate(blocks(message["content"])):
                if block["type"] in THINKING:
                    self._read_thinking(f"messages.{index}.content.{position}", block)
                else:
                    self._read_block(message["role"], block)
        self._mark(body)
        self._limit_lookback()
        reading.carried = {
            "binding": {"prefix": self._prefix, "after": self._last_thinking},
            "dropped": self._dropped,
            "safeguards": [safeguard["type"] for safeguard in body.get("safeguards") or ()],
            "display": body.get("thinking", {}).get("display"),
        }
        return reading

    def _read_block(self, role: str, block: Json) -> None:
        parts = blocks(block.get("content")) if block["type"] == "tool_result" else [block]
        text = "\n".join(map(self._text, parts))
        images = [part["source"].get("data", "") for part in parts if part["type"] in ("image", "document")]
        self._add(role, block, text, sum(image_tokens(data, pixels_per_token=750, most=1600) for data in images))
        self._reading.images += sum(part["type"] == "image" for part in parts)
        if block["type"] == "tool_use":
            self._calls[block["id"]] = block["name"]
        elif block["type"] == "tool_result":
            self._reading.results.append(Result(self._calls[block["tool_use_id"]], block["tool_use_id"], text))
        elif block["type"] == "text" and role == "user":
            self._reading.said.append(text)

    def _text(self, part: Json) -> str:
        match part:
            case {"type": "text", "text": str(text)} | {"source": {"type": "text", "data": str(text)}}:
                return text
            case {"type": "image" | "document"}:
                return ""
            case {"type": "tool_use"}:
                return f"{part['name']} {canonical(part['input'])}"
            case {"type": "tool_reference", "tool_name": name}:
                require(name in self._tools, f"Tool reference '{name}' not found in available tools")
                return canonical(self._tools[name])
        return canonical(_unmarked(part))

    def _read_thinking(self, where: str, block: Json) -> None:
        if self._takes_unsigned and not block.get("signature"):
            return
        claims = unseal("thinking", block.get("signature") or block.get("data", ""))
        if claims is None or block.get("thinking", "") not in ("", claims["text"]):
            raise Rejected(f"{where}: Invalid `signature` in `thinking` block")
        # Each block names the one before it. Only the first may have lost that one, so the sequence can have no gap.
        follows = self._last_thinking in (None, claims["after"])
        if self._binds and not (follows and claims["prefix"] == self._prefix):
            require(
                self._drops_mismatches,
                f"{where}: Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
            )
            self._dropped.append({"type": "thinking_dropped", "path": where, "reason": "prefix_binding_mismatch"})
            return
        self._last_thinking = claims["id"]
        self._reading.thinking += 1
        self._reading.add(claims["id"], claims["text"])
        self._kinds.append("thinking")

    def _add(self, place: str, block: Json, text: str, media_tokens: int = 0) -> None:
        identity = chain(text, [place, _unmarked(block)])
        self._prefix = chain(self._prefix, identity)
        self._reading.add(identity, text, media_tokens)
        self._kinds.append(block.get("type", "tool"))
        self._mark(block)

    def _mark(self, holder: Json) -> None:
        if marker := holder.get("cache_control"):
            self._reading.pieces[-1].lease = LEASES[marker.get("ttl", "5m")]

    def _limit_lookback(self) -> None:
        """An entry is found only within 20 blocks before a breakpoint. A run of calls or of results counts as one."""
        reach, later = 0, ""
        for piece, kind in zip(reversed(self._reading.pieces), reversed(self._kinds), strict=True):
            if piece.lease:
                reach = LOOKBACK
            elif kind != later or kind not in ("tool_use", "tool_result"):
                reach -= 1
            piece.looked_up, later = reach > 0, kind
