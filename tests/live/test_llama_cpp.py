"""Checks the wire format against a real model on a llama.cpp server. Scores are not tested."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from support.servers import find_free_port, wait_until
from taugrid.models.model import create_model
from taugrid.models.provider import ContextOverflowError
from taugrid.util.http import HttpClient
from taugrid.util.retry import RetryPolicy

SERVER_PATH, WEIGHTS_PATH = os.environ.get("TAUGRID_TEST_LLAMA_SERVER"), os.environ.get("TAUGRID_TEST_GGUF")
ORDER_DETAILS_TOOL = {
    "name": "get_order_details",
    "description": "Get the status and details of an order.",
    "parameters": {
        "type": "object",
        "properties": {"order_id": {"type": "string"}},
        "required": ["order_id"],
    },
}

pytestmark = pytest.mark.skipif(
    not (SERVER_PATH and WEIGHTS_PATH),
    reason="opt-in: needs TAUGRID_TEST_LLAMA_SERVER and TAUGRID_TEST_GGUF (see CONTRIBUTING.md)",
)


@pytest.fixture(scope="module")
def api_base():
    port = find_free_port()
    template = Path(__file__).with_name("tool_prompt.jinja")
    options = f"--alias smol --host 127.0.0.1 --port {port} -c 1024 -np 1 -t 1 --jinja --offline".split()

    def is_healthy():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    with subprocess.Popen(
        [SERVER_PATH, "-m", WEIGHTS_PATH, "--chat-template-file", template, *options]
    ) as process:
        try:
            wait_until(is_healthy)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


@pytest.fixture(params=["hosted_vllm", "custom_openai"], ids=["direct", "litellm"])
async def model(request, api_base):
    async with HttpClient() as http:
        arguments = {"api_base": api_base, "api_key": "none", "temperature": 0, "max_tokens": 60}
        yield create_model(f"{request.param}/smol", arguments, http, RetryPolicy(0), timeout_seconds=300)


async def test_model_calls_a_tool(model):
    question = {"role": "user", "content": "What is the status of order W123?"}
    turn = await model.chat([question], [{"type": "function", "function": ORDER_DETAILS_TOOL}])
    assert [(call.name, call.arguments) for call in turn.calls] == [
        ("get_order_details", {"order_id": "W123"})
    ]
    assert turn.usage.prompt_tokens > 50


async def test_context_overflow_is_recognised(model):
    with pytest.raises(ContextOverflowError):
        await model.chat([{"role": "user", "content": "many words " * 2000}])
