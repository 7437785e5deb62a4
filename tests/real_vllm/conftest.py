from contextlib import ExitStack

import pytest

from real_vllm.proxy import ScriptProxy
from support.servers import serve_app
from support.shop_runs import write_shop


class Scripts:
    """Starts one proxy for each role, in front of the module's vLLM server."""

    def __init__(self, server, stack):
        self._server, self._stack = server, stack
        self.requests = {}

    def start_proxy(self, role, completions):
        proxy = ScriptProxy(self._server.url, completions)
        self.requests[role] = proxy.requests
        return f"{self._stack.enter_context(serve_app(proxy))}/v1"

    def configure_role(self, role, completions, provider="hosted_vllm", **arguments):
        """Returns the run settings with which `role` generates `completions`."""
        return {
            f"{role}_llm": f"{provider}/{self._server.model_name}",
            f"{role}_llm_args": {"api_base": self.start_proxy(role, completions), **arguments},
        }

    def configure_roles(self, agent_completions, **arguments):
        """Like `configure_role` for the agent, with a user that stops after the agent's first message."""
        user_completions = map(self._server.family.format_reply, ["I need help.", "###STOP###"])
        agent_settings = self.configure_role("agent", agent_completions, **arguments)
        return agent_settings | self.configure_role("user", [*user_completions], **arguments)


@pytest.fixture
def scripts(server):
    with ExitStack() as stack:
        yield Scripts(server, stack)


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path / "shop")
