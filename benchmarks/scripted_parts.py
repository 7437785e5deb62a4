"""The scripted model's replies in the user, agent and judge roles."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import orjson

Json = dict[str, Any]

SCENARIO_FIELDS = ("reason_for_call", "known_info", "unknown_info", "task_instructions")

TICKET_PATTERN = re.compile(r"\[ticket (\d+)\]")
TRANSIENT_ERROR_PATTERN = re.compile(r"temporarily unavailable|timed out|rate limit", re.IGNORECASE)
STOP = "###STOP###"
FINISHED = "I am finished with your request."
AGENT_MESSAGE = (
    "Thank you for those details. I have checked what we hold on file and compared it "
    "with what you told me. Before I go any further, please confirm that everything we "
    "have discussed so far is correct and that you would like me to proceed (yes/no)."
)
USER_MESSAGE = "Yes, all of that is correct. Please go ahead with it, thank you."


@dataclass(frozen=True, slots=True)
class Call:
    """One tool call of the agent's script."""

    name: str
    arguments: Json


Step = Call | str


@dataclass(frozen=True, slots=True)
class Task:
    """The task fields that the three roles use."""

    ticket: int
    scenario: tuple[str, ...]
    script: tuple[Step, ...]
    assertions: tuple[str, ...]


def normalize_whitespace(text: str) -> str:
    """Collapse white space, which prompt templates are free to change."""
    return " ".join(text.split())


def get_text(message: Json) -> str:
    """Return a message's text, whether it is a string or a list of parts."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def build_script(calls: list[Call], facts: list[str], turn_count: int) -> tuple[Step, ...]:
    """Spread the calls evenly between `turn_count` text turns. The last turn states `facts`."""
    steps: list[Step] = []
    gap_count = turn_count - 1
    for gap_index in range(gap_count):
        steps.append(AGENT_MESSAGE)
        steps.extend(calls[len(calls) * gap_index // gap_count : len(calls) * (gap_index + 1) // gap_count])
    steps.append(" ; ".join([*facts, FINISHED]))
    return tuple(steps)


def parse_task(ticket: int, raw_task: Json, turn_count: int) -> Task:
    """Read a task in the tau2 format or the tau1 format."""
    if "user_scenario" in raw_task:
        instructions = raw_task["user_scenario"]["instructions"]
        parts = (
            [instructions]
            if isinstance(instructions, str)
            else [instructions.get(name) for name in SCENARIO_FIELDS]
        )
        criteria = raw_task.get("evaluation_criteria") or {}
        calls = [
            Call(action["name"], action["arguments"])
            for action in criteria.get("actions") or []
            if action.get("requestor", "assistant") == "assistant"
        ]
        facts = criteria.get("communicate_info") or []
        assertions = criteria.get("nl_assertions") or []
    else:
        parts = [raw_task["instruction"]]
        calls = [Call(action["name"], action["kwargs"]) for action in raw_task["actions"]]
        facts, assertions = raw_task.get("outputs") or [], []
    scenario = tuple(sorted((normalize_whitespace(part) for part in parts if part), key=len, reverse=True))
    return Task(ticket, scenario, build_script(calls, facts, turn_count), tuple(assertions))


def format_text_action(step: Step) -> str:
    """Format a step in the text format of act and react."""
    call = Call("respond", {"content": step}) if isinstance(step, str) else step
    return f"Action:\n{orjson.dumps(call).decode()}"


def contains_call(call: Call, message: Json) -> bool:
    """Return whether the assistant `message` contains `call` with the same arguments."""
    if not message.get("tool_calls"):
        return format_text_action(call) in get_text(message)
    for tool_call in message.get("tool_calls") or ():
        function = tool_call["function"]
        with contextlib.suppress(orjson.JSONDecodeError):
            if Call(function["name"], orjson.loads(function["arguments"])) == call:
                return True
    return False


def get_next_step(script: tuple[Step, ...], messages: list[Json]) -> Step:
    """Return the first step that the conversation does not show as done."""
    completed_count = 0
    for message, next_message in zip(messages, [*messages[1:], {}], strict=True):
        if message["role"] != "assistant" or completed_count == len(script) - 1:
            continue
        step = script[completed_count]
        if isinstance(step, str):
            completed_count += step in get_text(message)
        else:
            completed_count += contains_call(step, message) and not TRANSIENT_ERROR_PATTERN.search(
                get_text(next_message)
            )
    return script[completed_count]


@dataclass(slots=True)
class Stats:
    """The body of `GET /stats`."""

    requests: Counter[str] = field(default_factory=Counter)
    request_bytes: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    think_leaks: Counter[str] = field(default_factory=Counter)
    tool_calls: int = 0
    unrecognised_scenarios: int = 0
    in_flight: int = 0
    peak_in_flight: int = 0
    cpu_seconds: float = 0.0


class ScriptedRoles:
    """The user, agent and judge. Each maps a conversation to its next step."""

    def __init__(self, tasks: list[Task], stats: Stats) -> None:
        self.tasks = tasks
        self.stats = stats
        # Longest first, because one scenario may extend another.
        self.tasks_by_length = sorted(tasks, key=lambda task: -sum(map(len, task.scenario)))
        self.match_scenario = lru_cache(maxsize=4096)(self._match_scenario)

    def _match_scenario(self, prompt: str) -> Task | None:
        prompt = normalize_whitespace(prompt)
        matches = (task for task in self.tasks_by_length if all(part in prompt for part in task.scenario))
        return next(matches, None)

    def _find_task_by_ticket(self, message: Json) -> Task | None:
        match = TICKET_PATTERN.search(get_text(message))
        return self.tasks[int(match[1])] if match else None

    def find_task(self, role: str, messages: list[Json]) -> Task | None:
        """Find the task: by scenario for the user role, and by ticket number for the others."""
        if role == "user":
            return self.match_scenario(get_text(messages[0]))
        return next(filter(None, map(self._find_task_by_ticket, messages)), None)

    def reply_as_user(self, messages: list[Json]) -> Step:
        """Name the task, agree with everything, and stop when the agent is finished."""
        task = self.find_task("user", messages)
        if task is None:
            self.stats.unrecognised_scenarios += 1
            return STOP
        if not any(
            message["role"] == "assistant" and self._find_task_by_ticket(message) for message in messages
        ):
            return f"Hello, I am calling about [ticket {task.ticket}]. Can you help?"
        return STOP if FINISHED in get_text(messages[-1]) else USER_MESSAGE

    def reply_as_agent(self, messages: list[Json]) -> Step:
        """Follow the script of the task that the user named."""
        for index, message in enumerate(messages):
            if message["role"] == "user" and (task := self._find_task_by_ticket(message)):
                return get_next_step(task.script, messages[index:])
        return "What can I help you with?"

    def reply_as_judge(self, messages: list[Json]) -> Step:
        """Approve each assertion of the task named in the transcript."""
        task = self.find_task("judge", messages)
        results = [
            {
                "expectedOutcome": assertion,
                "reasoning": "Scripted.",
                "metExpectation": True,
            }
            for assertion in (task.assertions if task else ())
        ]
        return orjson.dumps({"results": results}).decode()
