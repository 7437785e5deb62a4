"""Build a task's initial state, and compare an episode's end state with the reference solution's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from taugrid_domains.kit.dataset import deep_merge
from taugrid_domains.kit.diff import Difference, Progress, compute_progress, diff_records
from taugrid_domains.kit.editions import REFERENCE_SKIPS_SYNC, STATE_COMPARED_AS_TEXT, Rules
from taugrid_domains.kit.inputs import BadInput, Json, ToolError, suggest_name
from taugrid_domains.kit.runtime.executor import ToolExecutor, ToolOutput, load_records
from taugrid_domains.kit.state import Writes, merge_writes
from taugrid_domains.kit.tasks import (
    Assertion,
    HelperCall,
    InitialData,
    InitialState,
    Task,
    get_requestor_side,
)
from taugrid_domains.kit.toolkit import SIDES, Kind, Refusal, Side, Tool


class Call(NamedTuple):
    side: Side
    tool: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class StateComparison:
    """The comparison of one end state with the task's expected state."""

    differences: list[Difference]
    """The differences from the reference's end state, under the edition's rules."""
    verified_differences: list[Difference]
    """The differences with the edition's scoring bugs corrected."""
    assertions: list[bool]
    """Whether each of the task's environment assertions holds."""


@dataclass(frozen=True, slots=True)
class Measurement(StateComparison):
    """A `StateComparison` with the inputs of partial credit."""

    progress: Progress
    """Computed from `verified_differences`."""
    action_kinds: list[Kind | None]
    """The kind of tool that each reference action calls, if there is such a tool."""


@dataclass(frozen=True, slots=True)
class Outcome(Measurement):
    """A `Measurement` with the changed records and the no-op baseline."""

    changes: dict[str, Json]
    """Table → id → the final form of each record that the episode changed."""
    expected: dict[str, Json]
    """The records that the reference actions change, in the format of `changes`."""
    idle: StateComparison
    """The comparison for the no-op baseline, with one difference per record and no values."""


def _serialize_sorted(record: object) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_SORT_KEYS)


class TaskEnvironment:
    """A task's tools, initial state and expected state. Episodes share an instance and pass their writes.

    Args:
        executor: The executor of the task's dataset.
        task: The task.
        solo: Give the agent the tools of both sides.

    Raises:
        BadInput: The task names an unknown helper, or its setup fails.
    """

    def __init__(self, executor: ToolExecutor, task: Task, *, solo: bool = False) -> None:
        self.executor = executor
        self.task = task
        self.solo = solo
        self.schemas = {side: executor.dataset.get_schemas(side, task, solo=solo) for side in SIDES}
        self.tools: dict[Side, dict[str, Tool]] = {}
        for side in SIDES:
            available_tools = executor.domain.get_toolkit(side).tools
            available_tools = executor.domain.user.tools | available_tools if solo else available_tools
            names = [schema["function"]["name"] for schema in self.schemas[side]]
            self.tools[side] = {name: available_tools[name] for name in names}
        self._corrected_rules = Rules(executor.rules.edition, corrected=True)
        self._assertions = [
            (self._get_helper(assertion), assertion) for assertion in task.criteria.env_assertions or []
        ]
        self.initial_writes = self._build_initial_writes(task.initial_state or InitialState())

    def call_tool(self, call: Call, writes: Writes) -> ToolOutput:
        """Run `call` on the initial state with the episode's previous `writes` applied."""
        if call.side == "user" and not self.executor.domain.user.tools:
            return ToolOutput("Error: User tools not available", error=True)
        if (tool := self.tools[call.side].get(call.tool)) is None:
            return self.executor.reject_unknown_tool(call.tool)
        return self.executor.call_tool(tool, call.arguments, merge_writes(self.initial_writes, writes))

    def compute_outcome(self, writes: Writes, applied_calls: Sequence[Call]) -> Outcome:
        """Compare an episode's end state with the expected state.

        Args:
            writes: The episode's merged writes.
            applied_calls: The calls that took effect, in order. They are replayed for the verified score.

        Raises:
            BadInput: A reference action or assertion of the task crashes.
        """
        state = merge_writes(self.initial_writes, writes)
        comparison = self._compare_state(
            state, self._replay_calls(applied_calls, self.initial_writes, self._corrected_rules)
        )
        return Outcome(
            comparison.differences,
            comparison.verified_differences,
            comparison.assertions,
            compute_progress(self._initial_comparison.verified_differences, comparison.verified_differences),
            [
                tool.kind if (tool := self._find_tool(action.side, action.name)) else None
                for action in self.task.actions
            ],
            changes=self._collect_changes(state),
            expected=self._expected_changes,
            idle=self._noop_comparison,
        )

    def _build_initial_writes(self, initial_state: InitialState) -> Writes:
        state = (
            self._apply_initial_data(initial_state.initialization_data)
            if initial_state.initialization_data
            else {}
        )
        if sync := self.executor.domain.sync:
            db = self.executor.open_database(state)
            with self._report_setup_errors("Domain.sync fails on the initial state"):
                sync(db)
            state = merge_writes(state, db.collect_writes())
        for action in initial_state.initialization_actions or []:
            with self._report_setup_errors(f"the set-up action {action.func_name} fails"):
                state = merge_writes(
                    state, self.executor.run_tool(self._get_helper(action), action.arguments, state)[1]
                )
        history_calls = [
            Call(get_requestor_side(message.role), call.name, call.arguments)
            for message in self.task.history
            for call in message.tool_calls or []
        ]
        return self._replay_calls(
            history_calls, state, self.executor.rules, task_part="call in message_history"
        )

    @contextmanager
    def _report_setup_errors(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise BadInput(
                f"task {self.task.id}: {failure} ({self.executor.format_refusal(refusal)}). Correct the task."
            ) from None
        except ToolError as error:
            raise self._build_task_error(failure, str(error)) from None

    def _build_task_error(self, failure: str, exception: str) -> BadInput:
        return BadInput(
            f"task {self.task.id}: {failure}. {exception}. Correct the task or the function. "
            "To reject a call, raise Refusal."
        )

    def _apply_initial_data(self, data: InitialData) -> Writes:
        agent_db, user_db = self.executor.dataset.load_databases()
        databases = deep_merge(agent_db, data.agent_data or {}), deep_merge(user_db, data.user_data or {})
        state: Writes = {}
        for table, records in load_records(self.executor.dataset, databases).items():
            shared_records = self.executor.shared[table].texts
            state[table] = {
                record_id: records.get(record_id)
                for record_id in {**shared_records, **records}
                if records.get(record_id) != shared_records.get(record_id)
            }
        return state

    def _get_helper(self, call: HelperCall) -> Tool:
        toolkit = self.executor.domain.get_toolkit(call.side)
        functions = toolkit.tools | toolkit.helpers
        if call.func_name not in functions:
            raise BadInput(
                f'task {self.task.id}: the {call.side} has no function "{call.func_name}". '
                f"{suggest_name(call.func_name, functions)}"
            )
        return functions[call.func_name]

    def _find_tool(self, side: Side, name: str) -> Tool | None:
        return self.tools[side].get(name) or self.executor.domain.get_toolkit(side).tools.get(name)

    def _replay_calls(
        self, calls: Iterable[Call], state: Writes, rules: Rules, *, sync: bool = True, task_part: str = ""
    ) -> Writes:
        """Return `state` with the writes of `calls` applied. Refused calls are skipped.

        If the calls come from the task, `task_part` describes them, and a crash raises `BadInput`.
        """
        runs_reads = task_part and self.executor.checks_types and not rules.corrected
        for side, name, arguments in calls:
            tool = self._find_tool(side, name)
            if tool and (tool.kind == "write" or runs_reads):
                output = self.executor.call_tool(tool, arguments, state, rules, sync=sync)
                if output.exception and task_part:
                    raise self._build_task_error(f"the {task_part} {name} crashed", output.exception)
                state = merge_writes(state, output.writes)
        return state

    @cached_property
    def _reference_states(self) -> dict[Rules, Writes]:
        reference_calls = [Call(action.side, action.name, action.arguments) for action in self.task.actions]
        return {
            rules: self._replay_calls(
                reference_calls,
                self.initial_writes,
                rules,
                sync=not rules.has(REFERENCE_SKIPS_SYNC),
                task_part="reference action",
            )
            for rules in (self.executor.rules, self._corrected_rules)
        }

    @cached_property
    def _expected_changes(self) -> dict[str, Json]:
        return self._collect_changes(self._reference_states[self.executor.rules])

    @cached_property
    def _initial_comparison(self) -> StateComparison:
        return self._compare_state(self.initial_writes, self.initial_writes)

    @cached_property
    def _noop_comparison(self) -> StateComparison:
        comparison = self._initial_comparison

        def collapse_to_records(differences: list[Difference]) -> list[Difference]:
            return list(
                {
                    Difference(difference.table, difference.id, "", None, None): None
                    for difference in differences
                }
            )

        return StateComparison(
            collapse_to_records(comparison.differences),
            collapse_to_records(comparison.verified_differences),
            comparison.assertions,
        )

    def _compare_state(self, state: Writes, corrected_state: Writes) -> StateComparison:
        return StateComparison(
            self._diff_against_reference(state, self.executor.rules),
            self._diff_against_reference(corrected_state, self._corrected_rules),
            [self._evaluate_assertion(tool, assertion, state) for tool, assertion in self._assertions],
        )

    def _evaluate_assertion(self, tool: Tool, assertion: Assertion, state: Writes) -> bool:
        try:
            return bool(
                self.executor.run_tool(tool, assertion.arguments, state, sync=False)[0]
                == assertion.assert_value
            )
        except Refusal:
            return False
        except ToolError as error:
            reference_state = self._reference_states[self.executor.rules]
            if state is reference_state:
                raise self._build_task_error(f"the assertion {tool.name} crashed", str(error)) from None
            # A crash on the reference state too is a task bug, and raises. Otherwise the episode caused it.
            self._evaluate_assertion(tool, assertion, reference_state)
            return False

    def _find_differing_records(self, first: Writes, second: Writes) -> Iterable[tuple[str, str, Any, Any]]:
        """Yield the table, the id and both versions of each record whose text differs between two states."""
        for table, records in merge_writes(first, second).items():
            for record_id in records:
                first_text, second_text = (
                    self.executor.get_record(state, table, record_id) for state in (first, second)
                )
                if first_text != second_text:
                    yield (
                        table,
                        record_id,
                        first_text and orjson.loads(first_text),
                        second_text and orjson.loads(second_text),
                    )

    def _diff_against_reference(self, state: Writes, rules: Rules) -> list[Difference]:
        as_text, unordered = rules.has(STATE_COMPARED_AS_TEXT), self.executor.domain.unordered
        return [
            difference
            for record in self._find_differing_records(self._reference_states[rules], state)
            for difference in diff_records(*record, as_text=as_text, unordered=unordered)
        ]

    def _collect_changes(self, state: Writes) -> dict[str, Json]:
        changes: dict[str, Json] = {}
        for table, record_id, before, after in self._find_differing_records(self.initial_writes, state):
            if _serialize_sorted(before) != _serialize_sorted(after):
                changes.setdefault(table, {})[record_id] = after
        return changes


class LocalEpisode:
    """An in-process episode that needs no tool server, for rescoring, generation and tests."""

    def __init__(self, environment: TaskEnvironment) -> None:
        self.environment = environment
        self.writes: Writes = {}
        self._applied_calls: list[Call] = []

    def call_tool(self, side: Side, tool: str, arguments: Json) -> ToolOutput:
        call = Call(side, tool, arguments)
        output = self.environment.call_tool(call, self.writes)
        if output.applied:
            self.writes = merge_writes(self.writes, output.writes)
            self._applied_calls.append(call)
        return output

    def compute_outcome(self) -> Outcome:
        return self.environment.compute_outcome(self.writes, self._applied_calls)
