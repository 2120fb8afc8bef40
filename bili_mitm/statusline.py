"""Asks the running proxy what to show inside an agent: `bili statusline`, and the hooks that give notices.

Agents run it as `python -m bili_mitm.statusline DATA_FOLDER line|problems|news`, many times a minute. The proxy words
the answer, so that this file needs nothing of bili's and little of Python's: `daemon.records` alone would take longer
to import than all of this may take to run.
"""

import json
import os
import select
import socket
import sys

PATIENCE_SECONDS = 1


def line(data: str) -> str:
    """The status line of the agent that runs this process."""
    answers = _ask(data, "line")
    unknown = "bili: no request yet" if answers else "bili: no proxy"
    return next((text for text in answers if text is not None), unknown)


def notices(data: str, topic: str) -> str:
    """What that agent has not been told yet, in the form that the hooks of Claude Code, Codex and Gemini CLI share."""
    text = "".join(filter(None, _ask(data, topic)))
    return json.dumps({"systemMessage": text} if text else {})


def _ask(data: str, topic: str) -> list[str | None]:
    """The answer of each running proxy; None from one that does not know the agent."""
    body = json.dumps({"pid": os.getpid(), "session": _session()}).encode()
    folder, answers = f"{data}/proxies", []
    for name in os.listdir(folder) if os.path.isdir(folder) else ():  # noqa: PTH112, PTH208
        try:
            with open(f"{folder}/{name}", "rb") as file:  # noqa: PTH123
                record = json.load(file)
            os.kill(record["pid"], 0)  # the port of a dead proxy may be another program's by now
            answers.append(_post(record["host"], record["port"], record["secret"], f"/__bili/inside/{topic}", body))
        except (OSError, ValueError, KeyError):
            continue
    return answers


def _post(host: str, port: int, secret: str, path: str, body: bytes) -> str | None:
    is_ipv6 = ":" in host
    head = f"POST {path} HTTP/1.1\r\nHost: {f'[{host}]' if is_ipv6 else host}:{port}\r\nConnection: close\r\n"
    head += f"Authorization: Bearer {secret}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET) as connection:
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect((host.encode(), port))
        connection.sendall(head.encode() + body)
        status, _, text = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return text.decode() if status.startswith(b"HTTP/1.1 200") else None


def _session() -> str:
    """The agent's id for its conversation, which it has written to this process's input if it has one."""
    try:
        if os.isatty(0) or not select.select([0], [], [], 0)[0]:
            return ""
        return str(json.loads(sys.stdin.buffer.read())["session_id"])
    except (OSError, ValueError, LookupError, TypeError):
        return ""


def show(text: str) -> None:
    """In UTF-8, whatever the locale."""
    sys.stdout.buffer.write(f"{text}\n".encode() if text else b"")


if __name__ == "__main__":
    _, data, topic = sys.argv
    show(line(data) if topic == "line" else notices(data, topic))
