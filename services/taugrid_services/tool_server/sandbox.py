"""A dataset's tools over MCP, for trying them out. A sandbox has no task, faults, ledger or score."""

import json
import logging
from dataclasses import dataclass, field
from typing import Any

import mcp.types as mcp
from mcp.server.context import ServerRequestContext
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from taugrid.schema.messages import format_invalid_arguments_error, parse_arguments
from taugrid.util.mcp import POLICY_URI, list_policy_resources, read_policy
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.runtime.environment import Call, TaskEnvironment
from taugrid_domains.kit.runtime.executor import get_executor_id
from taugrid_domains.kit.state import Writes, merge_writes
from taugrid_domains.kit.tasks import Task
from taugrid_services.tool_server.datasets import DatasetRegistry
from taugrid_services.tool_server.mcp import (
    build_tool_result,
    create_session_manager,
    get_request_scope,
    list_mcp_tools,
)

# Keys in the ASGI scope.
_STATE_KEY, _DATASET_KEY = "taugrid.sandbox_state", "taugrid.dataset"
_EMPTY_TASK = Task.model_validate({"id": "sandbox", "user_scenario": {"instructions": ""}})
_RESET_TOOL = mcp.Tool(
    name="reset_sandbox",
    description="Undo every change made in this sandbox.",
    input_schema={"type": "object", "properties": {}},
)
_INSTRUCTIONS = (
    f"A sandbox of customer-service tools. Nothing here is scored. The policy is the resource {POLICY_URI}, "
    f"and {_RESET_TOOL.name} undoes every change."
)

log = logging.getLogger(__name__)


@dataclass
class _SandboxState:
    environment: TaskEnvironment
    writes: Writes = field(default_factory=dict)


class Sandbox:
    """The ASGI endpoint of /mcp. All callers share one in-memory state per dataset."""

    def __init__(self, datasets: DatasetRegistry) -> None:
        self._datasets = datasets
        self._states: dict[tuple[str, str], _SandboxState] = {}
        """By served name and executor id, because datasets that share a database must not share changes."""
        self.session_manager = create_session_manager(
            "taugrid sandbox",
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=list_policy_resources,
            on_read_resource=self._read_resource,
        )

    async def _list_tools(self, context: ServerRequestContext[Any], _: object) -> mcp.ListToolsResult:
        state: _SandboxState = get_request_scope(context)[_STATE_KEY]
        return mcp.ListToolsResult(tools=[*list_mcp_tools(state.environment, "agent"), _RESET_TOOL])

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: mcp.CallToolRequestParams
    ) -> mcp.CallToolResult:
        state: _SandboxState = get_request_scope(context)[_STATE_KEY]
        if call.name == _RESET_TOOL.name:
            state.writes = {}
            return build_tool_result("The sandbox is reset.", error=False)
        arguments_json = json.dumps(call.arguments or {})
        if (arguments := parse_arguments(arguments_json.encode())) is None:
            return build_tool_result(format_invalid_arguments_error(arguments_json), error=True)
        output = state.environment.call_tool(Call("agent", call.name, arguments), state.writes)
        state.writes = merge_writes(state.writes, output.writes)
        if output.exception:  # The sandbox has no ledger to record it in.
            log.warning("The tool %s raised an exception. %s", call.name, output.exception)
        return build_tool_result(output.content, error=output.error)

    async def _read_resource(
        self, context: ServerRequestContext[Any], request: mcp.ReadResourceRequestParams
    ) -> mcp.ReadResourceResult:
        dataset: Dataset = get_request_scope(context)[_DATASET_KEY]
        return read_policy(request, dataset.get_policy())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        selector = Request(scope).query_params.get("dataset")
        name, dataset = await self._datasets.find_with_name(selector)
        self._datasets.check_policy_is_unambiguous(selector)
        executor_id = get_executor_id(dataset)
        if (name, executor_id) not in self._states:
            self._states[name, executor_id] = _SandboxState(
                TaskEnvironment(self._datasets.executors[executor_id], _EMPTY_TASK)
            )
        scope[_STATE_KEY], scope[_DATASET_KEY] = self._states[name, executor_id], dataset
        await self.session_manager.handle_request(scope, receive, send)
