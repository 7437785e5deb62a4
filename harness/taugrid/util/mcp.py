"""Tool and policy definitions shared by the MCP servers. The SDK is slow to import, so import this lazily."""

import mcp.types as mcp
from mcp import MCPError

from taugrid_domains.kit.inputs import Json

POLICY_URI = "taugrid://policy"

_POLICY_RESOURCE = mcp.Resource(
    name="policy", uri=POLICY_URI, description="The rules to serve customers by.", mime_type="text/markdown"
)


def build_mcp_tool(function: Json, *, read_only: bool) -> mcp.Tool:
    """Convert the `function` field of an OpenAI tool schema to an MCP tool."""
    return mcp.Tool(
        name=function["name"],
        description=function.get("description"),
        input_schema=function["parameters"],
        annotations=mcp.ToolAnnotations(read_only_hint=read_only),
    )


async def list_policy_resources(*_: object) -> mcp.ListResourcesResult:
    """Handle `resources/list`. The policy is the only resource."""
    return mcp.ListResourcesResult(resources=[_POLICY_RESOURCE])


def read_policy(request: mcp.ReadResourceRequestParams, policy: str) -> mcp.ReadResourceResult:
    """Handle `resources/read`. Raises `MCPError` for any URI other than `POLICY_URI`."""
    if request.uri != POLICY_URI:
        raise MCPError(mcp.INVALID_PARAMS, f"The only resource is {POLICY_URI}.")
    return mcp.ReadResourceResult(
        contents=[mcp.TextResourceContents(uri=POLICY_URI, text=policy, mime_type=_POLICY_RESOURCE.mime_type)]
    )
