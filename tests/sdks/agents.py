"""A small agent on each official SDK. It keeps a reply as the SDK's own examples do."""

import json

import anthropic
import openai
from google import genai

from tests.clients import SYSTEM, contents

SCHEMA = {"type": "object", "properties": {"file_path": {"type": "string"}, "tokens": {"type": "integer"}}}
OFFLINE = {"api_key": "dummy", "max_retries": 0}


class Agent:
    def __init__(self, base, *, stream=True):
        self.stream, self.history, self.called = stream, [], []
        self.sdk = self.connect(base)

    def after_reply(self):
        """What to wait for before the next step."""

    def ask(self, prompt):
        """Work on a prompt until the model ends its turn, and return all that it said."""
        message, said = self.user(prompt), ""
        while message:
            text, calls = self.send(message)
            self.after_reply()
            said += text
            self.called += [name for _, name, _ in calls]
            outputs = [(call, contents(asked["file_path"], int(asked["tokens"]))) for call, _, asked in calls]
            message = outputs and self.results(outputs)
        return said

    def user(self, text):
        return [{"role": "user", "content": text}]


class Anthropic(Agent):
    def connect(self, base):
        return anthropic.Anthropic(base_url=base, **OFFLINE)

    def send(self, messages):
        self.history += messages
        request = {"model": "claude-opus-5-5", "max_tokens": 1000, "system": SYSTEM, "messages": self.history}
        request |= {"thinking": {"type": "adaptive"}, "tools": [{"name": "Read", "input_schema": SCHEMA}]}
        if self.stream:
            with self.sdk.messages.stream(**request) as stream:
                streamed, reply = "".join(stream.text_stream), stream.get_final_message()
        else:
            reply = self.sdk.messages.create(**request)
        self.history.append({"role": "assistant", "content": reply.content})
        text = "".join(block.text for block in reply.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        assert not self.stream or streamed == text
        return text, calls

    def results(self, outputs):
        return self.user([{"type": "tool_result", "tool_use_id": call, "content": text} for call, text in outputs])


class Chat(Agent):
    model = "gpt-5.5"

    def connect(self, base):
        return openai.OpenAI(base_url=f"{base}/v1", **OFFLINE)

    def send(self, messages):
        self.history += messages
        request = {"model": self.model, "messages": [{"role": "system", "content": SYSTEM}, *self.history]}
        request["tools"] = [{"type": "function", "function": {"name": "Read", "parameters": SCHEMA}}]
        if self.stream:
            with self.sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
                streamed = "".join(event.delta for event in stream if event.type == "content.delta")
                completion = stream.get_final_completion()
        else:
            completion = self.sdk.chat.completions.create(**request)
        [choice] = completion.choices
        self.history.append(choice.message)
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or ()]
        assert (choice.message.role, choice.finish_reason) == ("assistant", "tool_calls" if calls else "stop")
        assert completion.usage.prompt_tokens
        assert not self.stream or streamed == (choice.message.content or "")
        return choice.message.content or "", calls

    def results(self, outputs):
        return [{"role": "tool", "tool_call_id": call, "content": text} for call, text in outputs]


class Responses(Agent):
    connect = Chat.connect

    def send(self, items):
        self.history += items
        request = {"model": "gpt-5.5", "instructions": SYSTEM, "input": self.history, "store": False}
        request["tools"] = [{"type": "function", "name": "Read", "parameters": SCHEMA, "strict": False}]
        if self.stream:
            with self.sdk.responses.stream(**request) as stream:
                streamed = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
                response = stream.get_final_response()
        else:
            response = self.sdk.responses.create(**request)
        self.history += response.output
        calls = [(i.call_id, i.name, json.loads(i.arguments)) for i in response.output if i.type == "function_call"]
        assert not self.stream or streamed == response.output_text
        return response.output_text, calls

    def results(self, outputs):
        return [{"type": "function_call_output", "call_id": call, "output": text} for call, text in outputs]


class AzureChat(Chat):
    model = "deepseek-v4-pro"

    def connect(self, base):
        return openai.AzureOpenAI(azure_endpoint=base, api_version="2025-04-01-preview", **OFFLINE)


class AzureResponses(Responses):
    connect = AzureChat.connect


class Gemini(Agent):
    """The SDK's chat holds the history, with a content for each chunk of a stream."""

    def connect(self, base):
        self.client = genai.Client(api_key="dummy", vertexai=False, http_options={"base_url": base})
        tools = [{"function_declarations": [{"name": "Read", "parameters_json_schema": SCHEMA}]}]
        return self.client.chats.create(model="gemini-3-flash", config={"system_instruction": SYSTEM, "tools": tools})

    def user(self, text):
        return text

    def send(self, message):
        chunks = list(self.sdk.send_message_stream(message)) if self.stream else [self.sdk.send_message(message)]
        parts = [part for chunk in chunks for part in chunk.parts or () if not part.thought]
        calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
        assert chunks[-1].candidates[0].finish_reason == "STOP"
        return "".join(part.text or "" for part in parts), calls

    def results(self, outputs):
        answers = ({"id": call, "name": "Read", "response": {"output": text}} for call, text in outputs)
        return [genai.types.Part(function_response=answer) for answer in answers]
