"""Prints the bill with bili against the agent alone, as `bili replay` works it out.

With no argument it replays a generated conversation, which needs no data. With a folder, it replays the conversations
in it: gzipped JSON Lines with a header, and then {"role", "text", "thinking", "calls", "id", "error", "t"} a line.
For logs as the agents write them, run `bili replay` itself.
"""

import argparse
import gzip
import json
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

STEPS, STEPS_IN_A_TURN = 300, 12
PAUSES, PAUSE_SECONDS, STEP_SECONDS = 0.3, 900, 15  # so many turns are followed by a pause that outlasts the cache


def generated():
    """A day of reading and editing files, with about 1,000 tokens of tool output a step."""
    choose, time = random.Random(0), 0
    for step in range(STEPS):
        if step % STEPS_IN_A_TURN == 0:
            time += PAUSE_SECONDS * (choose.random() < PAUSES)
            yield {"role": "user", "text": f"Now move module {step} to the new interface.", "t": time}
        time += STEP_SECONDS
        if (step + 1) % STEPS_IN_A_TURN == 0:
            yield {"role": "assistant", "text": f"Module {step} is moved, and its tests pass. " * 20, "t": time}
            continue
        path = f"src/module_{choose.randrange(60)}.py"
        rows = [f"    total_{choose.randrange(999)} = add_line(order, {row})" for row in range(choose.randrange(200))]
        is_edit = choose.random() < 0.25
        arguments = {"path": path} | ({"oldText": "pass", "newText": "\n".join(rows[:40])} if is_edit else {})
        call = {"id": f"call_{choose.getrandbits(64):x}", "name": "edit" if is_edit else "read", "input": arguments}
        yield {"role": "assistant", "calls": [call], "t": time}
        yield {"role": "tool", "id": call["id"], "text": "Done." if is_edit else "\n".join(rows), "t": time}


def as_log(records, model):
    """In Pi's format, the plainest that `bili replay` reads."""
    yield {"type": "session", "cwd": "/project"}
    time = 0
    for record in records:
        time = record.get("t", time)
        content = [{"type": key, key: record[key]} for key in ("thinking", "text") if record.get(key)]
        content += [
            {"type": "toolCall", "id": call["id"], "name": call["name"], "arguments": call["input"]}
            for call in record.get("calls", ())
        ]
        message = {"role": record["role"], "content": content, "model": model}
        if record["role"] == "tool":
            message |= {"role": "toolResult", "toolCallId": record["id"], "isError": record.get("error")}
        moment = datetime.fromtimestamp(1_800_000_000 + time, UTC).isoformat()
        yield {"type": "message", "timestamp": moment, "message": message}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("transcripts", nargs="?", type=Path)
    parser.add_argument("--model", default="claude-sonnet-4-5")
    asked = parser.parse_args()
    conversations = {"generated": generated()}
    if asked.transcripts:
        files = sorted(asked.transcripts.glob("*.jsonl.gz"))
        conversations = {
            file.stem: map(json.loads, gzip.decompress(file.read_bytes()).splitlines()[1:]) for file in files
        }
    with tempfile.TemporaryDirectory() as folder:
        for name, records in conversations.items():
            log = Path(folder, name).with_suffix(".jsonl")
            log.write_text("".join(f"{json.dumps(line)}\n" for line in as_log(records, asked.model)))
        subprocess.run([sys.executable, "-P", "-m", "bili_mitm", "replay", folder], env={"HOME": folder}, check=True)


if __name__ == "__main__":
    main()
