"""A program that holds one conversation with each official client of a cloud, and prints each last reply."""

import json
import sys
from pathlib import Path

import anthropic
import boto3

SCHEMA = {"type": "object"}


def through_anthropic(client, model):
    given = {"model": model, "tools": [{"name": "Read", "input_schema": SCHEMA}]}
    messages = [{"role": "user", "content": f"Begin, {type(client).__name__}."}]
    while True:
        with client.messages.stream(max_tokens=1000, messages=messages, **given) as stream:
            reply = stream.get_final_message()
        if reply.stop_reason != "tool_use":
            text = "".join(block.text for block in reply.content if block.type == "text")
            return text, client.messages.count_tokens(messages=messages, **given).input_tokens
        call = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": Path(call.input["file_path"]).read_text()}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def through_boto3(client, model):
    given = {"toolConfig": {"tools": [{"toolSpec": {"name": "Read", "inputSchema": {"json": SCHEMA}}}]}}
    given["messages"] = messages = [{"role": "user", "content": [{"text": "Begin, boto3."}]}]
    while (reply := client.converse(modelId=model, **given))["stopReason"] == "tool_use":
        call = reply["output"]["message"]["content"][-1]["toolUse"]
        result = {"toolUseId": call["toolUseId"], "content": [{"text": Path(call["input"]["file_path"]).read_text()}]}
        messages += [reply["output"]["message"], {"role": "user", "content": [{"toolResult": result}]}]
    events = client.converse_stream(modelId=model, **given)["stream"]
    text = "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in events)
    return text, client.count_tokens(modelId=model, input={"converse": given})["inputTokens"]


if __name__ == "__main__":
    name, on_bedrock = "claude-opus-5-5", "us.anthropic.claude-opus-5-5"
    outcomes = [
        through_anthropic(anthropic.AnthropicBedrock(aws_region="us-west-2"), on_bedrock),
        through_anthropic(anthropic.AnthropicVertex(region="global", project_id="p", access_token="dummy"), name),
        through_anthropic(anthropic.AnthropicFoundry(api_key="dummy"), "our-deployment"),
        through_boto3(boto3.client("bedrock-runtime", "us-east-2"), on_bedrock),
    ]
    json.dump(outcomes, sys.stdout)
