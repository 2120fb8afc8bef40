"""Joins wires, folding, the archive and the tools. It is synchronous, and knows nothing of sockets.

Start with `turn.py`, which shows a whole request with its fallbacks. `pipeline.py` makes a turn from a request, and
`runner.py` carries out those of its commands that concern the archive.
"""
