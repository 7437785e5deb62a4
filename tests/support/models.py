"""Fake model servers."""

import asyncio
import inspect
import json
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from support.reference import REPOSITORY
from support.servers import serve_app


def build_tool_calls(*calls, content=None, **fields):
    """Build a message from (name, arguments) `calls`. String arguments are sent unchanged."""
    tool_calls = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            },
        }
        for index, (name, arguments) in enumerate(calls)
    ]
    return {"content": content, "tool_calls": tool_calls, **fields}


def build_error_response(status, message, **headers):
    return JSONResponse({"error": {"message": message}}, status, headers)


def make_chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "1", "object": "chat.completion.chunk", "model": "served-name", "choices": [choice]}


def stream_events(events, interval=0.0):
    """Stream one event every `interval` seconds. A float is a delay, and a string is sent unchanged."""

    async def generate_events():
        for event in events:
            if isinstance(event, float):
                await asyncio.sleep(event)
                continue
            yield event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n"
            await asyncio.sleep(interval)

    return StreamingResponse(generate_events(), media_type="text/event-stream")


class FakeModels:
    """An OpenAI-compatible server with replies that each test configures.

    A model is a list of replies, the last of which repeats, or a function of the request's body. A reply is
    text, the fields of a message (`finish_reason` among them), or a whole `Response`.
    """

    def __init__(self):
        self.url = None
        self.models = {}
        self.listing = None
        """The entries at /v1/models, if the server has that route."""
        self.reported_names = {}
        """The `model` in each model's responses, where it is not the requested name."""
        self.requests = defaultdict(list)
        self.headers = defaultdict(list)

    def configure_role(self, role, replies, **arguments):
        """Set the replies of the model for `role`, and return the run settings that select it."""
        self.models[role] = replies
        return {f"{role}_llm": f"hosted_vllm/{role}", f"{role}_llm_args": {"api_base": self.url, **arguments}}

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await (await self._handle_request(Request(scope, receive)))(scope, receive, send)

    async def _handle_request(self, request):
        if request.method == "GET":
            return (
                build_error_response(404, "Not found.")
                if self.listing is None
                else JSONResponse({"data": self.listing})
            )
        body = await request.json()
        name = body["model"]
        if name not in self.models:
            return build_error_response(404, f"The model `{name}` does not exist.")
        self.requests[name].append(body)
        self.headers[name].append(request.headers)
        model = self.models[name]
        reply = model(body) if callable(model) else model[min(len(self.requests[name]), len(model)) - 1]
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Response):
            return reply
        message = {"role": "assistant", **({"content": reply} if isinstance(reply, str) else reply)}
        choice = {"index": 0, "finish_reason": message.pop("finish_reason", "stop"), "message": message}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        name = self.reported_names.get(name, name)
        return JSONResponse(
            {"id": "1", "object": "chat.completion", "model": name, "choices": [choice], "usage": usage}
        )


@contextmanager
def start_fake_models():
    models = FakeModels()
    with serve_app(models) as url:
        models.url = f"{url}/v1"
        yield models


@dataclass
class ScriptedModel:
    url: str

    @property
    def flags(self):
        arguments = json.dumps({"api_base": self.url, "temperature": 0.0})
        return [
            f"--{role}-{flag}"
            for role in ("agent", "user")
            for flag in (f"llm=openai/{role}", f"llm-args={arguments}")
        ] + ["--judge-llm=openai/judge", f"--judge-llm-args={arguments}"]

    def get_stats(self):
        return httpx.get(self.url.removesuffix("/v1") + "/stats").json()


@contextmanager
def start_scripted_model(tasks_file, *options):
    """Start benchmarks/scripted_model.py, which solves each task as agent, user and judge."""
    script = REPOSITORY / "benchmarks" / "scripted_model.py"
    command = [sys.executable, script, "--tasks", tasks_file, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield ScriptedModel(process.stdout.readline().strip())
        finally:
            process.terminate()
