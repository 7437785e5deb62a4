"""An agent that uses only MCP and an OpenAI-compatible model. It needs `pip install mcp openai`.

taugrid run -d fresh-retail --user-llm MODEL \\
    --agent-command 'python examples/mcp_agent.py {mcp_url} --model NAME --base-url http://localhost:8000/v1'
"""

import argparse
import asyncio
import json
import os
import sys
from typing import Any

import openai
from mcp import Client

CONVERSATION_TOOLS = {"start_conversation", "send_message_to_user", "end_conversation"}


async def run_conversation(server: Client, llm: openai.AsyncOpenAI, model: str) -> None:
    tools: list[Any] = [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.input_schema},
        }
        for tool in (await server.list_tools()).tools
        if tool.name not in CONVERSATION_TOOLS
    ]
    policy: Any = (await server.read_resource("taugrid://policy")).contents[0]
    messages: list[Any] = [
        {"role": "system", "content": f"Serve the customer by this policy.\n\n{policy.text}"}
    ]
    is_done = False

    async def call_tool(name: str, arguments: dict[str, Any]) -> str:
        nonlocal is_done
        result: Any = await server.call_tool(name, arguments)
        is_done = result.meta["taugrid/over"]
        return str(result.content[0].text)

    messages.append({"role": "user", "content": await call_tool("start_conversation", {})})
    while not is_done:
        completion = await llm.chat.completions.create(model=model, messages=messages, tools=tools)
        reply: Any = completion.choices[0].message
        messages.append(reply.model_dump(exclude_none=True))
        for tool_call in reply.tool_calls or []:
            content = await call_tool(
                tool_call.function.name, json.loads(tool_call.function.arguments or "{}")
            )
            messages.append({"role": "tool", "tool_call_id": tool_call.id, "content": content})
        if not reply.tool_calls:
            user_message = await call_tool("send_message_to_user", {"message": reply.content})
            messages.append({"role": "user", "content": user_message})


async def main() -> int:
    parser = argparse.ArgumentParser(description="Serve one taugrid customer over MCP.")
    parser.add_argument("mcp_url")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", help="(default: OPENAI_BASE_URL, or OpenAI's)")
    arguments = parser.parse_args()
    llm = openai.AsyncOpenAI(base_url=arguments.base_url, api_key=os.environ.get("OPENAI_API_KEY") or "none")
    async with llm, Client(arguments.mcp_url) as server:
        try:
            await run_conversation(server, llm, arguments.model)
        except openai.APIError as error:
            print(f"model request failed: {error}", file=sys.stderr)
            # A rejected request, such as a context overflow, is an agent error. Anything else is an outage.
            return 1 if isinstance(error, openai.BadRequestError) else os.EX_TEMPFAIL
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
