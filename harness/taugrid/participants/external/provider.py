"""The providers of external agents, including the shared URL of `--agent external`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import orjson

from taugrid.participants.base import ParticipantContext, ParticipantProvider, RunContext
from taugrid.participants.external.command import AgentCommand
from taugrid.participants.external.launcher import SubprocessProvider
from taugrid.participants.external.mcp_server import AgentEndpoint, open_listener, serve_endpoint
from taugrid.participants.external.session import (
    NEXT_CUSTOMER,
    NO_MORE_CUSTOMERS,
    NOT_STARTED,
    OVER,
    START,
    ExternalAgentSession,
    IsDisconnected,
    ToolResponse,
)
from taugrid.util.mcp import POLICY_URI
from taugrid.util.terminal import print_status
from taugrid_domains.kit.inputs import Json

_FINAL_REQUEST_TIMEOUT_SECONDS = 5


def _format_instructions(url: str, episode_count: int) -> str:
    configuration = orjson.dumps({"mcpServers": {"taugrid": {"type": "http", "url": url}}}).decode()
    return (
        f"Waiting for an agent, with {episode_count} episodes to run, at\n\n  {url}\n\n"
        f"Paste this into your MCP client's configuration:\n\n  {configuration}\n\n"
        "Then tell the agent:\n\n"
        f"  Read the resource {POLICY_URI} of the taugrid server. Call {START} and serve the\n"
        "  customer by that policy, using only that server's tools. Repeat until no customers are left.\n"
    )


class SharedUrlProvider:
    """A session stays current until the agent requests the next, so a late call cannot enter that one."""

    def __init__(
        self, endpoint: AgentEndpoint, create_session: Callable[[str], ExternalAgentSession]
    ) -> None:
        self._endpoint = endpoint
        self._create_session = create_session
        self._url = ""
        self._remaining_count = 0
        self._session: ExternalAgentSession | None = None
        self._session_requested = asyncio.Event()
        self._next_session: asyncio.Future[ExternalAgentSession | None] = asyncio.Future()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        with self._endpoint.register_handler(self) as self._url:
            try:
                yield
                if (
                    self._session
                ):  # An agent that loops should get a final response, not a refused connection.
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._session_requested.wait(), _FINAL_REQUEST_TIMEOUT_SECONDS)
            finally:
                self._next_session.set_result(None)

    def start_run(self, episode_count: int) -> None:
        self._remaining_count = episode_count
        print_status(_format_instructions(self._url, episode_count))

    async def handle_call(self, name: str, arguments: Json, is_disconnected: IsDisconnected) -> ToolResponse:
        session = self._session
        if name == START and (session is None or session.is_closed):
            self._session_requested.set()
            if (session := await asyncio.shield(self._next_session)) is None:
                return ToolResponse([NO_MORE_CUSTOMERS], error=True, over=True)
        return (
            await session.handle_call(name, arguments, is_disconnected)
            if session
            else ToolResponse([NOT_STARTED], error=True)
        )

    @asynccontextmanager
    async def open_participant(self, context: ParticipantContext) -> AsyncIterator[ExternalAgentSession]:
        await self._session_requested.wait()
        self._session_requested.clear()
        self._remaining_count -= 1
        self._session = session = self._create_session(
            NEXT_CUSTOMER if self._remaining_count else f"{OVER} {NO_MORE_CUSTOMERS}"
        )
        self._next_session.set_result(session)
        self._next_session = asyncio.Future()
        try:
            await session.wait_for_start()
            yield session
        finally:
            session.close()


@asynccontextmanager
async def open_provider(context: RunContext) -> AsyncIterator[ParticipantProvider]:
    """Serve the MCP endpoint, and yield the provider for `--agent-command` or for `--agent external`."""
    create_session = partial(ExternalAgentSession, context.idle_timeout, context.episode_timeout)
    async with AsyncExitStack() as stack:
        listener, address = stack.enter_context(open_listener(context.mcp_listen, context.mcp_host))
        endpoint = AgentEndpoint(context.dataset, context.policy, address)
        await stack.enter_async_context(serve_endpoint(endpoint, listener))
        if context.agent_command is not None:
            yield SubprocessProvider(
                AgentCommand(context.agent_command), endpoint, create_session, context.directory
            )
        else:
            provider = SharedUrlProvider(endpoint, create_session)
            await stack.enter_async_context(provider.open())
            yield provider
