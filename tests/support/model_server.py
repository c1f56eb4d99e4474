"""A local server that speaks the chat protocol, and misbehaves on request.

with ModelServer(reply=lambda call: "1") as server:
    server.set_environment(monkeypatch, "JUDGE")
    server.script = [busy(0.2), says("")]   # the next two calls; later ones get `reply`
"""

import base64
import json
import sys
import threading
import time
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np

MODEL = "test-vlm"
KEY = "test-key-123"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@dataclass
class Response:
    status: int = 200
    body: object = None
    """Sent as JSON, unless it is bytes. None drops the connection."""
    headers: dict = field(default_factory=dict)
    delay_s: float = 0


def says(text, finish_reason="stop", *, delay_s=0, **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    return Response(body={"object": "chat.completion", "choices": [choice], "usage": usage}, delay_s=delay_s)


def error(status, message="It went wrong.", **headers):
    return Response(status, {"error": {"message": message, "code": status}}, headers)


def busy(delay):
    return error(429, "Slow down.", **{"Retry-After": str(delay)})


def busy_like_gemini(delay_s):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{delay_s}s"}]
    return Response(429, [{"error": {"code": 429, "message": "Quota exceeded.", "details": details}}])


NO_MAX_TOKENS = error(
    400,
    "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
)
BAD_REPLIES = {
    "empty": says(""),
    "null": says(None),
    "no choices": Response(body={"choices": []}),
    "cut off": says("The hunter swings and", "length"),
    "all thinking": says("", "length"),
    "refusal in words": says("I'm sorry, but I can't help with that."),
    "refusal field": says(None, refusal="No."),
    "filtered": says("The hunter", "content_filter"),
    "junk": says("!" * 200),
}
SERVER_FAULTS = {
    "500": error(500),
    "503 page": Response(503, b"<html>Unavailable</html>"),
    "429 with no delay": error(429),
    "not JSON": Response(200, b"<html>Welcome</html>"),
    "dropped": Response(),
}


@dataclass
class Call:
    body: dict
    headers: dict
    at_s: float

    def _parts(self, kind):
        return [p[kind] for message in self.body["messages"] for p in message["content"] if p["type"] == kind]

    @property
    def text(self):
        return "\n".join(self._parts("text"))

    @property
    def jpegs(self):
        return [base64.b64decode(image["url"].partition(",")[2]) for image in self._parts("image_url")]

    @property
    def pictures(self):
        """As RGB."""
        return [cv2.imdecode(np.frombuffer(j, np.uint8), cv2.IMREAD_COLOR)[..., ::-1] for j in self.jpegs]


def _plain_reply(call):
    return f"Something happens in scene {zlib.crc32(json.dumps(call.body['messages']).encode())}."


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.respond(self.path, Call(body, headers, time.monotonic()))
        if response.body is None:
            self.close_connection = True
            return
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        standard = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (standard | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """`reply(call)` gives a text or a Response."""

    request_queue_size = 256

    def __init__(self, reply=_plain_reply, *, delay_s=0, max_images=None, models=(MODEL,)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.delay_s, self.max_images, self.models = reply, delay_s, max_images, models
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.calls, self.limit_name = [], [], "max_tokens"
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that has timed out or been killed is no news."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def environment(self, role, **settings):
        settings = {"base_url": self.url, "model": MODEL, "api_key": KEY, "backoff_s": 0.001} | settings
        return {f"WILDWORLD_{role}_{name.upper()}": str(value) for name, value in settings.items()}

    def set_environment(self, monkeypatch, role, **settings):
        for name, value in self.environment(role, **settings).items():
            monkeypatch.setenv(name, value)

    def _choose(self, path, call):
        if path != "/v1/chat/completions":
            return Response(404, {"detail": "Not Found"})
        if (given := call.headers.get("authorization")) != f"Bearer {KEY}":
            return error(401, f"Incorrect key: {given}")
        if call.body["model"] not in self.models:
            return error(404, f"The model `{call.body['model']}` does not exist.")
        if "max_tokens" in call.body and self.limit_name != "max_tokens":
            return NO_MAX_TOKENS
        if unknown := call.body.keys() - {"model", "messages", self.limit_name, "response_format"}:
            return error(400, f"Unknown name {unknown}")
        if self.max_images is not None and len(call.jpegs) > self.max_images:
            return error(400, f"At most {self.max_images} image(s) may be provided in one request.")
        with self._lock:
            scripted = self.script.pop(0) if self.script else None
        response = scripted or self.reply(call)
        return says(response, delay_s=self.delay_s) if isinstance(response, str) else response

    def respond(self, path, call):
        with self._lock:
            self.calls.append(call)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            response = self._choose(path, call)
            time.sleep(response.delay_s)
            return response
        finally:
            with self._lock:
                self.in_flight -= 1
