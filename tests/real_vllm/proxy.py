"""A reverse proxy that tells the scripted worker what to generate. It returns vLLM's responses unchanged."""

import json
from dataclasses import dataclass

import anyio
import httpx
from starlette.requests import Request

HOP_HEADERS = {b"host", b"content-length", b"connection", b"transfer-encoding", b"date", b"server"}


@dataclass
class Endless:
    """A completion that repeats `text` with no end-of-sequence token."""

    text: str


def build_worker_arguments(completion):
    if isinstance(completion, Endless):
        return {"completion": completion.text, "repeat_interval": 0.05}
    return {"completion": completion}


def filter_headers(headers):
    return [(name.lower(), value) for name, value in headers if name.lower() not in HOP_HEADERS]


class ScriptProxy:
    """An ASGI application. Chat request N generates `completions[N]`, and the last completion repeats."""

    def __init__(self, vllm_url, completions):
        self._vllm_url, self._completions = vllm_url, completions
        self.requests = []

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        content = await request.body()
        if request.url.path.endswith("/chat/completions"):
            content = self._add_completion(json.loads(content))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._forward_request, request, content, send)
            await receive()  # Returns when the response ends or the client disconnects.
            tasks.cancel_scope.cancel()

    def _add_completion(self, body):
        completion = self._completions[min(len(self.requests), len(self._completions) - 1)]
        self.requests.append(body)
        return json.dumps(body | {"vllm_xargs": build_worker_arguments(completion)})

    async def _forward_request(self, request, content, send):
        url, headers = self._vllm_url + request.url.path, filter_headers(request.headers.raw)
        async with (
            httpx.AsyncClient(timeout=None, verify=False) as client,  # Plain HTTP needs no CA bundle loaded.
            client.stream(request.method, url, headers=headers, content=content) as response,
        ):
            headers = filter_headers(response.headers.raw)
            await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            async for chunk in response.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
