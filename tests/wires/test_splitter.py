"""Skipping what was seen before never changes what a body is read as."""

import json
import random

import pytest

from bili_mitm.wires import wire_for
from bili_mitm.wires.rawjson import mark
from bili_mitm.wires.splitter import SEARCHED, Splitter
from tests.clients import DIALECTS, WIRES, contents


def seen_as(wire, request):
    written = json.loads(wire.write(request, request.items, ()))
    return [bytes(item) for item in request.items], request.purpose, request.tools, request.mcp_call, written


@pytest.mark.parametrize("kind", WIRES + DIALECTS)
def test_any_series_of_bodies_reads_as_it_would_afresh(kind, monkeypatch):
    client, choose, splitter = kind("http://provider"), random.Random(kind.__name__), Splitter()
    url = client.base + client.path()
    wire, read_sizes = wire_for(url), []
    afresh = wire.read
    monkeypatch.setattr(wire, "read", lambda *asked: read_sizes.append(len(asked[2])) or afresh(*asked))
    client.history = [client.user(contents(f"{number}", 1500)) for number in range(25)]
    indent = None

    for _ in range(60):
        move, at = choose.random(), choose.randrange(len(client.history))
        if move < 0.1:
            client.history[at] = client.user(f"Rewritten \ud83d {move}")
        elif move < 0.15:
            del client.history[max(at, 20) :]
        elif move < 0.2:
            indent = choose.choice([None, 1])
        elif move < 0.3:
            client.history.insert(at, client.history[at])
        client.history += [client.user(contents(f"{move}", 900))] * choose.randrange(3)
        body = json.dumps({"before": "x" * choose.randrange(300)} | client.body(), indent=indent).encode()

        request = splitter.read(wire, url, {}, body)
        assert seen_as(wire, request) == seen_as(wire, afresh(url, {}, body))
        assert request.marks in ((), list(map(mark, request.items)))

    assert sum(size < 40_000 for size in read_sizes) > 15


def test_each_of_many_conversations_is_read_only_where_it_is_new(monkeypatch):
    clients, splitter = [WIRES[0]("http://provider") for _ in range(SEARCHED * 2)], Splitter()
    url = clients[0].base + clients[0].path()
    wire, read_sizes = wire_for(url), []
    afresh = wire.read
    monkeypatch.setattr(wire, "read", lambda *asked: read_sizes.append(len(asked[2])) or afresh(*asked))

    for items in (100, 2):
        read_sizes.clear()
        for number, client in enumerate(clients):
            client.history += [client.user(f"Step {step} of {number}. " * 80) for step in range(items)]
            splitter.read(wire, url, {}, json.dumps(client.body()).encode())

    assert max(read_sizes) < 20_000
