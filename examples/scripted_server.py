"""A stand-in for a model, on loopback. It is scripted: it speaks OpenAI's chat protocol and understands nothing.

    python examples/scripted_server.py 8000

Its script has `multiply` called with the first two numbers in the question, then reports the result.
"""

import argparse
import json
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Script = Callable[[dict], dict]
"""From the body of a request to the assistant's message."""


def calling(*calls: tuple[str, str]) -> dict:
    """A message that calls tools, each given as its name and the JSON text of its arguments."""
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    made = [{"id": f"call_{place}", "type": "function", "function": one} for place, one in enumerate(functions)]
    return {"content": None, "tool_calls": made}


def arithmetic(request: dict) -> dict:
    last = request["messages"][-1]
    if last["role"] == "tool":
        return {"content": f"The answer is {last['content']}."}
    numbers = [float(text) if "." in text else int(text) for text in re.findall(r"-?\d+(?:\.\d+)?", last["content"])]
    if len(numbers) < 2:
        return {"content": "I am a script, and can only multiply two numbers."}
    return calling(("multiply", json.dumps({"a": numbers[0], "b": numbers[1]})))


def deltas(message: dict) -> Iterator[dict]:
    """The message in pieces, as a model streams it: text by the word, and arguments a few characters at a time."""
    yield {"role": "assistant", "content": ""}
    for word in re.findall(r"\s*\S+|\s+", message["content"] or ""):
        yield {"content": word}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for piece in re.findall(r".{1,5}", call["function"]["arguments"], re.DOTALL):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        if self.path != "/v1/chat/completions":
            return self.refuse(404, "This server has only /v1/chat/completions.")
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message, model = self.server.script(request), request["model"]
        except (ValueError, TypeError, LookupError) as error:
            return self.refuse(400, f"The script has no reply to this request: {error!r}")
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        identity = f"chatcmpl-{uuid.uuid4().hex}"

        def body(kind: str, **choice: object) -> str:
            head = {"id": identity, "object": kind, "created": 0, "model": model}
            return json.dumps({**head, "choices": [{"index": 0, "finish_reason": None, **choice}]})

        if not request.get("stream"):
            whole = body("chat.completion", message={"role": "assistant", **message}, finish_reason=reason)
            return self.reply(200, "application/json", [whole])
        events = [body("chat.completion.chunk", delta=delta) for delta in deltas(message)]
        events += [body("chat.completion.chunk", delta={}, finish_reason=reason), "[DONE]"]
        self.reply(200, "text/event-stream", [f"data: {event}\n\n" for event in events])

    def refuse(self, status: int, text: str) -> None:
        self.reply(status, "application/json", [json.dumps({"error": {"message": text}})])

    def reply(self, status: int, content_type: str, parts: list[str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        with suppress(ConnectionError):  # the client may stop reading a stream
            for part in parts:
                self.wfile.write(part.encode())

    def log_message(self, *args: object) -> None:
        """Stay quiet, so that the agent's output is all there is."""


@contextmanager
def serving(script: Script = arithmetic, port: int = 0) -> Iterator[str]:
    """Serve on a thread, by default on any free port, and give the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.script = script
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a scripted stand-in for a model on 127.0.0.1.")
    parser.add_argument("port", type=int, nargs="?", default=0, help="default: any free one")
    try:
        with serving(port=parser.parse_args().port) as url, suppress(KeyboardInterrupt):
            print(f"export OPENAI_BASE_URL={url} OPENAI_MODEL=scripted", flush=True)
            threading.Event().wait()
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on that port ({error}). Give another, or none.")
