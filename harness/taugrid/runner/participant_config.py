"""The agent and the user of a run, with their options."""

from taugrid.participants.agents.tool_calling import read_examples
from taugrid.participants.base import DEFAULT_CONTEXT_BUDGET, ParticipantSpec
from taugrid.participants.external.command import AgentCommand
from taugrid.participants.registry import find_agent, find_user
from taugrid.participants.users.personas import parse_personas
from taugrid.runner.settings import RunSettings
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput

_DEFAULT_IDLE_TIMEOUT = 600.0


class ParticipantConfig:
    """The constructor raises `BadInput` for an unknown participant, or a setting that none would use."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self.agent_name, self.agent = find_agent(self._get_requested_agent())
        self.command = None if settings.agent_command is None else AgentCommand(settings.agent_command)
        self.idle_timeout = settings.idle_timeout or _DEFAULT_IDLE_TIMEOUT
        self.user_name, self.user = self._find_user()
        self.personas = parse_personas(settings.persona)
        self.context_budget = settings.context_budget or DEFAULT_CONTEXT_BUDGET
        self.interactive = self.agent.interactive or bool(self.user and self.user.interactive)
        self._reject_unused_settings()

    def load_examples(self, dataset: Dataset) -> list[str]:
        return (
            read_examples(dataset, self._settings.few_shot_displays_path) if self.agent.uses_examples else []
        )

    def _get_requested_agent(self) -> str:
        settings = self._settings
        if settings.agent_command is None:
            if settings.agent == "command":
                raise BadInput("--agent command needs a program to start. Name it with --agent-command.")
            return settings.agent
        if "agent" in settings.model_fields_set and settings.agent != "command":
            raise BadInput("--agent and --agent-command both choose the agent. Omit one of them.")
        return "command"

    def _find_user(self) -> tuple[str | None, ParticipantSpec | None]:
        settings = self._settings
        if self.agent.solo:
            if settings.user not in (None, "dummy_user"):
                raise BadInput(f"the agent {self.agent_name} works with no user. Omit --user.")
            return None, None
        if settings.user == "dummy_user":
            raise BadInput("--user dummy_user requires --agent solo. Add that, or choose another user.")
        default_user = "scripted" if self.agent.baseline and not settings.user_llm else "llm"
        return find_user(settings.user or default_user)

    def _reject_unused_settings(self) -> None:
        settings, agent, name = self._settings, self.agent, self.agent_name
        if not agent.uses_model and (settings.agent_llm or settings.agent_llm_args):
            reason = "supplies its own model" if agent.external else "uses no model"
            raise BadInput(f"the agent {name} {reason}. Omit --agent-llm and its arguments.")
        if self.personas and not (self.user and self.user.uses_model):
            raise BadInput("a persona needs a model for the user. Name one with --user-llm.")
        if settings.context_budget is not None and not agent.uses_context_budget:
            raise BadInput(
                f"the agent {name} keeps its whole history. "
                f"Omit --context-budget, or use --agent context+{name}."
            )
        if settings.few_shot_displays_path is not None and not agent.uses_examples:
            raise BadInput(
                f"the agent {name} uses no examples. Omit --few-shot-displays-path, or use --agent few-shot."
            )
        if self.interactive and max(settings.max_concurrency or 1, settings.workers) > 1:
            subject = "an external agent" if name == "external" else "a person"
            raise BadInput(f"{subject} runs one episode at a time. Omit --max-concurrency and --workers.")
        for setting in () if agent.external else ("idle_timeout", "mcp_listen", "mcp_host"):
            if getattr(settings, setting) is not None:
                raise BadInput(
                    f"--{setting.replace('_', '-')} is for external agents, which connect over MCP. "
                    "Omit it, or use --agent-command or --agent external."
                )
