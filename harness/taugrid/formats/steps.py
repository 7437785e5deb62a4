"""Read step files: JSON Lines of `{"task_id", "steps"}`, a minimal format that any agent loop can write."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from taugrid.formats.inference import NO_REWARD_PROBLEM, get_planned_tasks, infer_domain
from taugrid.formats.trials import collect_trials, get_trial
from taugrid.schema.episode import OUTAGE_ENDINGS, Ending, Episode
from taugrid.schema.messages import Message, Result, ToolCall, Turn, split_reasoning
from taugrid.schema.results import Results, RunInfo
from taugrid_domains.kit.inputs import wrap_validation_errors
from taugrid_domains.kit.toolkit import Side


class _Step(BaseModel):
    model_config = ConfigDict(extra="allow")

    side: Side = "agent"
    say: str | None = None
    tool: str | None = None
    arguments: Any = {}
    content: str | None = None
    error: bool = False

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.say is None and self.tool is None:
            raise ValueError('a step needs "say" or "tool"')
        misnamed_keys = [name for name, value in (self.model_extra or {}).items() if isinstance(value, dict)]
        if self.tool and misnamed_keys and "arguments" not in self.model_fields_set:
            raise ValueError(f'the call has "{misnamed_keys[0]}" and no "arguments". Rename it, or add them')
        return self

    def to_messages(self, call_id: str) -> list[Message]:
        spoken_text, reasoning = split_reasoning(self.say or "")
        turn = Turn(spoken_text or None, [], self.side, "\n\n".join(reasoning) or None)
        if self.tool is None:
            return [turn]
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        turn.calls = [ToolCall.from_text(self.tool, text, call_id)]
        if self.content is None:
            return [turn]
        return [turn, Result(self.content, self.error, self.side, self.tool, call_id)]


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    task_id: str = Field(min_length=1)
    steps: list[_Step]
    trial: int | None = Field(None, ge=0, lt=2**31)
    reward: float | None = None
    ending: Ending = "user_stop"


def read_steps(text: str, source: str) -> Results:
    """Parse a step file.

    Transcripts lack their opening messages until `attach_dataset` supplies the tasks.
    """
    episodes = []
    tools: set[str] = set()
    for line_number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        with wrap_validation_errors(f"{source}, line {line_number}"):
            record = _Record.model_validate_json(line)
        episode = Episode(record.task_id, get_trial(record.trial), record.ending)
        episode.reward = None if record.ending in OUTAGE_ENDINGS else record.reward
        episode.problem = (
            NO_REWARD_PROBLEM if record.reward is None and record.ending not in OUTAGE_ENDINGS else None
        )
        for index, step in enumerate(record.steps):
            episode.transcript += step.to_messages(f"call_{index}")
        tools.update(step.tool for step in record.steps if step.tool)
        episodes.append(episode)
    trials = collect_trials(episodes)
    info = RunInfo(
        domain=infer_domain(tools),
        trials=trials.trial_count,
        labels=trials.labels,
        operation={"format": "steps"},
    )
    return Results(source, info, get_planned_tasks({}, episodes), trials.episodes)
