"""Stands in for a coding agent's model, so that a test chooses each tool call that the agent makes.

A host sends the conversation so far, and the model replies with a tool call or with text. The host's next
request ends with that call's result. `ScriptedModel` hands each request to the test, and holds the reply
until the test supplies it. The three `...Api` classes translate to and from the vendors' streaming formats.
"""

import json
import queue
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class ToolCall:
    name: str
    # A string is the input of a free-form tool, which only the Responses API has.
    arguments: dict | str


def named_events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


class MessagesApi:
    """Anthropic's API, which Claude Code calls."""

    path = "/v1/messages"

    @staticmethod
    def reply(call, call_id):
        if call:
            block = {"type": "tool_use", "id": call_id, "name": call.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": "Done."}

        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{call_id}", "role": "assistant", "model": "scripted", "content": []}
        stop_reason = "tool_use" if call else "end_turn"
        return named_events(
            {"type": "message_start", "message": {"type": "message", "usage": usage, **message}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
        )

    @staticmethod
    def offers_tools(request):
        return bool(request.get("tools"))

    @staticmethod
    def tool_results(request):
        contents = [message["content"] for message in request["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        return [as_text(block["content"]) for block in blocks if block["type"] == "tool_result"]


class ResponsesApi:
    """OpenAI's API, which Codex calls."""

    path = "/v1/responses"

    @staticmethod
    def reply(call, call_id):
        if not call:
            content = [{"type": "output_text", "text": "Done."}]
            item = {"type": "message", "role": "assistant", "content": content}
        elif isinstance(call.arguments, str):
            item = {
                "type": "custom_tool_call",
                "call_id": call_id,
                "name": call.name,
                "input": call.arguments,
            }
        else:
            arguments = json.dumps(call.arguments)
            item = {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": arguments}

        response = {"id": f"resp_{call_id}"}
        return named_events(
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        )

    @staticmethod
    def offers_tools(request):
        return any(part.get("tools") for part in [request, *request["input"]])

    @staticmethod
    def tool_results(request):
        items = request["input"]
        return [as_text(item["output"]) for item in items if item.get("type", "").endswith("_call_output")]


class GenerateContentApi:
    """Google's API, which Gemini CLI calls."""

    path = ":streamGenerateContent"

    @staticmethod
    def reply(call, call_id):
        if call:
            part = {"functionCall": {"id": call_id, "name": call.name, "args": call.arguments}}
        else:
            part = {"text": "Done."}

        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return f"data: {json.dumps({'candidates': [candidate]})}\n\n"

    @staticmethod
    def offers_tools(request):
        return bool(request.get("tools"))

    @staticmethod
    def tool_results(request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        return [as_text(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part]


class ScriptedModel(ThreadingHTTPServer):
    """Serves `api` on `listener`.

    Each request of the agent's conversation is put in `requests`, and is answered with the next item of
    `replies`: a `ToolCall`, or `None` to end the agent's turn.
    """

    def __init__(self, api, listener):
        super().__init__(listener.getsockname(), ModelHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.api = api
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.requests = queue.Queue()
        self.replies = queue.Queue()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.partition("?")[0].endswith(model.api.path):
            self.send_error(404)
            return

        request = json.loads(body)
        call = None
        # Hosts also ask the model for such things as a title. Those requests offer no tools.
        if model.api.offers_tools(request):
            model.requests.put(request)
            call = model.replies.get()

        reply = model.api.reply(call, f"call_{uuid.uuid4().hex}").encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        """Keeps the access log out of the tests' output."""
