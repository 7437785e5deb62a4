"""A script that cancels the small shop's order through the MCP SDK, in either major version of it."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp
from mcp.client.streamable_http import streamable_http_client

ORDER = {"order_id": "#pending"}


@asynccontextmanager
async def connect_client(url):
    if version("mcp").startswith("1."):
        async with streamable_http_client(url) as (read, write, _), mcp.ClientSession(read, write) as session:
            yield session, (await session.initialize()).instructions
    else:
        async with mcp.Client(url) as client:
            yield client, client.instructions


async def main(url):
    print("mcp", version("mcp"))
    async with connect_client(url) as (client, instructions):

        async def call_tool(name, **arguments):
            result = (await client.call_tool(name, arguments)).model_dump(by_alias=True)
            print(json.dumps([name, result["content"][0]["text"], result["isError"]]))
            return None if result["isError"] else result["content"][0]["text"]

        assert (await client.read_resource("taugrid://policy")).contents[0].text in instructions
        await call_tool("start_conversation")
        while True:
            if order := await call_tool("get_order_details", **ORDER):
                if json.loads(order)["status"] == "cancelled":
                    break
                await call_tool("cancel_pending_order", **ORDER, reason="no longer needed")
        await call_tool("send_message_to_user", message="It is cancelled.")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
