"""What agents inject into a history, and items that bili must not fold, for each wire's test client.

Call any of these when the client's history is ready to be sent. It is ready to be sent afterwards too.
"""

import json
import uuid

from bili_mitm.simulator.apis.chat import short_id
from tests.clients import Anthropic, Chat, Converse, Gemini, Responses, contents

UNSIGNED = "skip_thought_signature_validator"


def reminder(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def exchange(client, output="ok", path="notes.txt", **fields):
    """Add a call of `Read` and its result, and return the call's id. `fields` go into the call."""
    call_id, arguments = short_id(), {"file_path": path}
    client.history += [call_item(client, call_id, arguments, fields), *client.results([(call_id, "Read", output)])]
    return call_id


def call_item(client, call_id, arguments, fields):
    function = {"name": "Read", "arguments": json.dumps(arguments)}
    if isinstance(client, Anthropic):
        use = {"type": "tool_use", "id": call_id, "name": "Read", "input": arguments}
        return {"role": "assistant", "content": [use | fields]}
    if isinstance(client, Converse):
        use = {"toolUseId": call_id, "name": "Read", "input": arguments}
        return {"role": "assistant", "content": [{"toolUse": use}]}
    if isinstance(client, Responses):
        return {"type": "function_call", "call_id": call_id} | function | fields
    if isinstance(client, Gemini):
        call = {"id": call_id, "name": "Read", "args": arguments}
        return {"role": "model", "parts": [{"functionCall": call, "thoughtSignature": UNSIGNED}]}
    call = {"id": call_id, "type": "function", "function": function}
    if "gemini" in client.model:
        call["extra_content"] = {"google": {"thought_signature": UNSIGNED}}
    reasoning = {"reasoning_content": "Read it."} if "deepseek" in client.model else {}
    return {"role": "assistant", "content": None, "tool_calls": [call]} | reasoning


def in_result(client, text):
    exchange(client, f"{contents('notes', 100)}\n\n{text}")


def beside_result(client, text):
    exchange(client)
    if isinstance(client, Anthropic | Converse):
        client.history[-1]["content"] += client.user(text)["content"]
    elif isinstance(client, Gemini):
        client.history[-1]["parts"].append({"text": text})
    else:
        client.history += [{"role": "assistant", "content": "I have read it."}, client.user(text)]


def as_system(client, text):
    """On an API that has no such messages in mid-conversation, it is a reminder."""
    if isinstance(client, Gemini | Chat) or "-4-" in client.model:
        return beside_result(client, reminder(text))
    exchange(client)
    role = "developer" if isinstance(client, Responses) else "system"
    return client.history.append({"role": role, "content": [{"text": text}] if isinstance(client, Converse) else text})


# Each adds a text around a rule, which no later one replaces.
INSTRUCTIONS = {
    "typed mid-turn": lambda client, rule: in_result(
        client, reminder(f"The user sent a new message while you were working:\n{rule}")
    ),
    "nested CLAUDE.md": lambda client, rule: in_result(
        client, f"{reminder(f'Contents of /p/CLAUDE.md:\n\n{rule}')}\n\n{reminder('<total_tokens>9</total_tokens>')}"
    ),
    "nested AGENTS.md": lambda client, rule: in_result(client, reminder(f"Instructions from: /p/AGENTS.md\n{rule}")),
    "nested GEMINI.md": lambda client, rule: in_result(
        client, f"--- Newly Discovered Project Context ---\n{rule}\n--- End Project Context ---"
    ),
    "hook's context": lambda client, rule: in_result(client, f"<hook_context>{rule}</hook_context>"),
    "unknown reminder in a result": lambda client, rule: in_result(client, reminder(rule)),
    "unknown reminder beside a result": lambda client, rule: beside_result(client, reminder(rule)),
    "skill that was read": lambda client, rule: exchange(
        client, f"# A skill\n{'Take care. ' * 20}\n{rule}", f"skills/{uuid.uuid4().hex[:6]}/SKILL.md"
    ),
    "system message": as_system,
    "system message after a passing one": lambda client, rule: as_system(
        client, rule if isinstance(client, Gemini | Chat) or "-4-" in client.model else f"Token usage: 5/9\n\n{rule}"
    ),
}


def unknown_part(client, mark):
    exchange(client)
    if isinstance(client, Gemini):
        client.history[-1]["parts"].append({"futurePart": {"value": mark}})
    elif isinstance(client, Anthropic):
        client.history[-1]["content"].append({"type": "future_block", "value": mark})
    elif isinstance(client, Converse):
        client.history[-1]["content"].append({"guardContent": {"text": {"text": mark}}})
    else:
        piece = {"type": "future_part", "value": mark}
        client.history += [{"role": "assistant", "content": "I have read it."}, {"role": "user", "content": [piece]}]


def program(client, mark):
    call_id = short_id()
    client.history.append(
        {"type": "program", "id": f"p_{call_id}", "call_id": call_id, "code": "f()", "fingerprint": mark}
    )
    for _ in range(2):
        exchange(client, caller={"type": "program", "caller_id": call_id})
    ending = {"type": "program_output", "id": f"po_{call_id}", "call_id": call_id, "result": "1", "status": "completed"}
    client.history.append(ending)
    exchange(client)


def item(make):
    def add(client, mark):
        exchange(client)
        client.history.append(make(mark))

    return add


def tools(mark):
    return [{"type": "function", "name": f"tool_{uuid.uuid4().hex[:6]}", "description": mark, "parameters": {}}]


# Each adds something that holds a mark, which no later one replaces.
RESPONSES_ITEMS = {
    "unknown item": item(lambda mark: {"type": "future_item", "value": mark}),
    "context_compaction": item(lambda mark: {"type": "context_compaction", "encrypted_content": mark}),
    "additional_tools": item(lambda mark: {"type": "additional_tools", "role": "developer", "tools": tools(mark)}),
    "program": program,
}


def unknown_items(client):
    return {"unknown part": unknown_part} | (RESPONSES_ITEMS if isinstance(client, Responses) else {})


def inject_instruction(client, random):
    """Returns the text that must be in the body of every later request."""
    rule = f"Keep port {random.randrange(10**9)} free."
    random.choice(list(INSTRUCTIONS.values()))(client, rule)
    return rule


def inject_unknown(client, random):
    """Returns the text that must be in the body of every later request, unless the provider refuses its size."""
    mark = f"mark{random.randrange(10**9)}"
    random.choice(list(unknown_items(client).values()))(client, mark)
    return mark


def start_slow_call(client):
    """Add a call whose result comes later, on the Messages or the Responses API. Returns its id."""
    if isinstance(client, Anthropic):
        return exchange(client, {"content": "Started.", "status": "running"})
    call_id = exchange(client, **{"async": True})
    client.history.pop()
    exchange(client)
    return call_id


def finish_slow_call(client, call_id, output):
    exchange(client)
    [late] = client.results([(call_id, "Read", output)])
    if isinstance(client, Anthropic):
        client.history[-1]["content"] += late["content"]
    else:
        client.history.append(late)
