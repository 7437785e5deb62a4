"""Read rollouts of NeMo Gym's tau2 agent. Each contains a τ² run configuration, a task and a simulation."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from taugrid.formats.pooling import pool_domains
from taugrid.formats.tau2.reader import read_tau2
from taugrid.schema.results import Results
from taugrid_domains.kit.inputs import BadInput, Json, wrap_validation_errors

_MALFORMED_CALL = "tau2_malformed_tool_call"


class _Config(BaseModel):
    domain: str = Field(pattern=r"^[^/]+$")
    agent: str = ""
    user: str = ""
    llm_agent: str | None = None
    llm_user: str | None = None
    llm_args_agent: Json | None = None
    llm_args_user: Json | None = None
    seed: int | None = None
    max_steps: int | None = None
    max_errors: int | None = None

    def build_header(self) -> Json:
        def build_participant(implementation: str, llm: str | None, llm_args: Json | None) -> Json:
            # NeMo Gym routes requests to its own model servers, and records a placeholder name.
            if llm and llm.removeprefix("openai/").partition(" ")[0] == "dummy":
                return {"implementation": implementation}
            return {"implementation": implementation, "llm": llm, "llm_args": llm_args}

        return {
            "agent_info": build_participant(self.agent, self.llm_agent, self.llm_args_agent),
            "user_info": build_participant(self.user, self.llm_user, self.llm_args_user),
            "environment_info": {"domain_name": self.domain},
            **self.model_dump(include={"seed", "max_steps", "max_errors"}),
        }


class _Task(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    id: str


class _Rollout(BaseModel):
    config: _Config
    task: _Task
    result: Json | None = None
    reward: float | None = None
    error: str | None = None
    failure_class: str | None = Field(None, alias="_ng_failure_class")
    rollout_index: int | None = Field(None, alias="_ng_rollout_index")

    def build_simulation(self) -> Json:
        # `reward` is 0 in every failed rollout, whether or not the agent was at fault.
        simulation = self.result or {
            "task_id": self.task.id,
            "termination_reason": "agent_error"
            if self.failure_class == _MALFORMED_CALL
            else "infrastructure_error",
            "info": {"error": self.error or self.failure_class},
        }
        if not simulation.get("reward_info") and self.reward is not None:
            simulation = simulation | {"reward_info": {"reward": self.reward}}
        return simulation if self.rollout_index is None else simulation | {"trial": self.rollout_index}


def is_rollout(record: Json) -> bool:
    return "responses_create_params" in record or {"config", "task", "result"} <= record.keys()


def read_rollouts(records: Iterable[tuple[str, object]], path: Path) -> Results:
    """Read (location, rollout) pairs. The location is used in error messages."""
    contents: defaultdict[str, Json] = defaultdict(lambda: {"tasks": {}, "simulations": []})
    for location, record in records:
        with wrap_validation_errors(f"{location}, read as a rollout of NeMo Gym's tau2 agent"):
            rollout = _Rollout.model_validate(record)
        if not (rollout.result or rollout.failure_class):
            raise BadInput(f'{location} has no "result". Specify the output file of the rollout collection.')
        content = contents[rollout.config.domain]
        content.setdefault("info", rollout.config.build_header())
        content["tasks"].setdefault(rollout.task.id, rollout.task.model_dump())
        content["simulations"].append(rollout.build_simulation())
    return pool_domains(
        {
            domain: read_tau2(content | {"tasks": list(content["tasks"].values())}, path)
            for domain, content in contents.items()
        }
    )
