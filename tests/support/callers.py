"""Call a side's tools with a plain HTTP client, as an external agent does."""

from dataclasses import dataclass

import httpx

TRANSPORTS = ("http", "mcp")
MCP_HEADERS = {"Accept": "application/json, text/event-stream"}


@dataclass(frozen=True)
class CallResult:
    """The result of a tool call. `status` is None if the connection dropped."""

    status: int | None
    content: str = ""
    error: bool = True


@dataclass
class ToolCaller:
    client: httpx.Client
    transport: str

    def post(self, urls, tool, arguments, key=None):
        headers = {"Idempotency-Key": key} if key else {}
        if self.transport == "http":
            return self.client.post(f"{urls['url']}/tools/{tool}", json=arguments, headers=headers)
        params = {"name": tool, "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}
        return self.client.post(urls["mcp_url"], json=message, headers=headers | MCP_HEADERS)

    def __call__(self, urls, tool, arguments, key=None):
        try:
            response = self.post(urls, tool, arguments, key)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            return CallResult(None)
        status, body = response.status_code, response.json()
        if "detail" in body:
            return CallResult(status, body["detail"])
        if self.transport == "http":
            return CallResult(status, body["content"], body["error"])
        if "error" in body:
            return CallResult(status, body["error"]["message"])
        return CallResult(status, body["result"]["content"][0]["text"], body["result"]["isError"])


def rebase_urls(urls, old_server, new_server):
    """Return `urls` with the address of `old_server` replaced by that of `new_server`."""
    return {name: url.replace(old_server.url, new_server.url) for name, url in urls.items()}
