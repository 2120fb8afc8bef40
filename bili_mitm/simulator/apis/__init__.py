"""One module for each simulated API."""

from bili_mitm.simulator.api import Api
from bili_mitm.simulator.apis.anthropic import Anthropic
from bili_mitm.simulator.apis.anthropic_clouds import Invoke, Vertex
from bili_mitm.simulator.apis.chat import Chat
from bili_mitm.simulator.apis.converse import Converse, CountTokens
from bili_mitm.simulator.apis.gemini import Gemini
from bili_mitm.simulator.apis.responses import Responses

APIS: tuple[Api, ...] = (Anthropic(), Responses(), Chat(), Gemini(), Vertex(), Invoke(), Converse(), CountTokens())
