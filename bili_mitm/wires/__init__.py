"""The provider APIs. A new one is a module with a `Wire`, listed here."""

from bili_mitm.wires.anthropic import Anthropic
from bili_mitm.wires.anthropic.clouds import Invoke, InvokeCount, Vertex
from bili_mitm.wires.base import Wire
from bili_mitm.wires.chat import Chat
from bili_mitm.wires.converse import Converse, ConverseCount
from bili_mitm.wires.gemini import Gemini
from bili_mitm.wires.responses import Responses

# By the name under which the archive keeps their items.
WIRES: dict[str, Wire] = {wire.name: wire for wire in (Anthropic(), Responses(), Chat(), Gemini(), Converse())}
# The same items, at another path or in another envelope.
VARIANTS: tuple[Wire, ...] = (Vertex(), Invoke(), InvokeCount(), ConverseCount())


def wire_for(url: str, body: bytes = b"") -> Wire | None:
    """The wire that a POST to this URL speaks, or None when it is no model request."""
    path = url.partition("?")[0]
    return next((wire for wire in (*WIRES.values(), *VARIANTS) if wire.paths.search(path) and wire.takes(body)), None)
