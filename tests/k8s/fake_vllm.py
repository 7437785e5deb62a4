"""A fake `vllm serve` that proxies requests for its model and adapters to the URL in UPSTREAM."""

import argparse
import os
import sys

import aiohttp
from aiohttp import web

parser = argparse.ArgumentParser()
parser.add_argument("action", choices=["serve"])
parser.add_argument("weights")
parser.add_argument("--served-model-name")
parser.add_argument("--lora-modules", nargs="+", default=[])
arguments, _ = parser.parse_known_args()
model_names = [arguments.served_model_name, *(module.partition("=")[0] for module in arguments.lora_modules)]


async def handle_health(_):
    return web.Response()


async def handle_chat(request):
    body = await request.json()
    if body["model"] not in model_names:
        raise web.HTTPNotFound
    async with aiohttp.request("POST", f"{os.environ['UPSTREAM']}/chat/completions", json=body) as response:
        return web.Response(
            status=response.status, body=await response.read(), content_type="application/json"
        )


if "broken" in arguments.weights:
    sys.exit(f"OSError: {arguments.weights} cannot be read with the token {os.environ.get('HF_TOKEN')}")
app = web.Application()
app.add_routes([web.get("/health", handle_health), web.post("/v1/chat/completions", handle_chat)])
web.run_app(app, host="127.0.0.1", port=int(os.environ["POD_PORT"]), shutdown_timeout=0.1)
