"""Checks and reads a Gemini request, bare or in the Code Assist envelope."""

from itertools import groupby

from bili_mitm.simulator.api import Request, require, require_unique, version
from bili_mitm.simulator.reading import Json, Lease, Reading, Tariff, canonical
from bili_mitm.simulator.script import Result
from bili_mitm.simulator.seals import unseal

SKIP_SIGNATURE = "skip_thought_signature_validator"
MEDIA_TOKENS = 1120  # whatever its size, at the default resolution
IMPLICIT_LEASE = Lease(300, 1)


def read(request: Request) -> Reading:
    resource, _, method = request.url.name.partition(":")
    enveloped = resource == "v1internal"
    body = request.body["request"] if enveloped else request.body
    model = request.body.get("model", "") if enveloped else resource
    contents = _turns(body["contents"])
    _check_turns(contents)
    if version(model) >= (3, 0):
        _check_signatures(contents)

    tariff = Tariff(
        read=0.05 if version(model) >= (4, 0) else 0.1,
        output=6,
        least_cached=4096 if version(model) >= (3, 0) else 2048,
    )
    mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
    streamed = method == "streamGenerateContent"
    reading = Reading(model, tariff, streamed and request.url.query.get("alt") == "sse", may_call=mode != "NONE")
    reading.carried = {"enveloped": enveloped, "chunked": streamed}
    for part in body.get("systemInstruction", {}).get("parts", ()):
        reading.add(part, part["text"])
    for tool in body.get("tools") or ():
        reading.add(tool, canonical(tool))
        reading.tools += [function["name"] for function in tool.get("functionDeclarations", ())]
    require_unique(reading.tools, "Duplicate function declaration found: {}")
    for content in contents:
        for part in content["parts"]:
            _read_part(reading, _role(content), part)
    for piece in reading.pieces:
        piece.lease = IMPLICIT_LEASE
    return reading


def _role(content: Json) -> str:
    return content.get("role") or "user"


def _turns(contents: list[Json]) -> list[Json]:
    """Google's own SDK sends a streamed reply back as a content for each chunk, up to the empty one that ends it."""
    require(all(c.get("parts") and all(c["parts"]) for c in contents), "contents.parts must not be empty.")
    turns: list[Json] = []
    for role, run in groupby(contents, _role):
        chunks = list(run)
        if role == "model" and chunks[-1]["parts"][-1].get("text") == "":
            chunks = [{"role": role, "parts": [part for chunk in chunks for part in chunk["parts"]]}]
        turns += chunks
    return turns


def _all(kind: str, content: Json) -> list[Json]:
    return [part[kind] for part in content.get("parts", ()) if kind in part]


def _check_turns(contents: list[Json]) -> None:
    require(contents, "contents is not specified")
    for content in contents:
        require(_role(content) in ("user", "model"), "Please use a valid role: user, model.")
    for before, content in zip([{}, *contents], [*contents, {}], strict=True):
        if _all("functionCall", content):
            require(
                _role(content) == "model" and before and _role(before) == "user",
                "Please ensure that function call turn comes immediately after a user turn or after a function "
                "response turn.",
            )
        calls, responses = _all("functionCall", before), _all("functionResponse", content)
        require(
            calls or not responses,
            "Please ensure that function response turn comes immediately after a function call turn.",
        )
        require(
            sorted(call["name"] for call in calls) == sorted(response["name"] for response in responses),
            "Please ensure that the number of function response parts is equal to the number of function call parts "
            "of the function call turn.",
        )
    require(_role(contents[-1]) == "user", "Please ensure that multiturn requests end with a user role.")


def _check_signatures(contents: list[Json]) -> None:
    """In the current turn, the first call of each step must carry the signature that it came with."""
    for content in reversed(contents):
        if _role(content) == "user" and not _all("functionResponse", content):
            return
        if first := next((part for part in content["parts"] if "functionCall" in part), None):
            name, signature = first["functionCall"]["name"], first.get("thoughtSignature", "")
            require(signature, f"Function call `{name}` is missing a thought_signature.")
            claims = unseal("thought", signature) or {}
            require(signature == SKIP_SIGNATURE or claims.get("call") == name, "Corrupted thought signature.")


def _read_part(reading: Reading, role: str, part: Json) -> None:
    if claims := unseal("thought", part.get("thoughtSignature", "")):
        reading.thinking += 1
        reading.add(claims, claims["text"])
    identity = [role, {key: value for key, value in part.items() if key != "thoughtSignature"}]
    match part:
        case {"text": text}:
            reading.add(identity, text)
            reading.said += [text] if role == "user" else []
        case {"functionCall": call}:
            reading.add(identity, f"{call['name']} {canonical(call.get('args', {}))}")
        case {"functionResponse": result}:
            require(isinstance(result["response"], dict), "function_response.response must be an object.")
            text = "\n".join(
                value if isinstance(value, str) else canonical(value) for value in result["response"].values()
            )
            reading.add(identity, text, MEDIA_TOKENS * len(result.get("parts", ())))
            reading.images += len(result.get("parts", ()))
            reading.results.append(Result(result["name"], result.get("id", ""), text))
        case {"inlineData": _} | {"fileData": _}:
            reading.add(identity, "", MEDIA_TOKENS)
            reading.images += 1
        case _:
            reading.add(identity, canonical(identity[1]))
