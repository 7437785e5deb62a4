"""Match the recorded checks of an imported episode to the checks that a replay of its task produces."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import orjson

from taugrid.schema.episode import Check
from taugrid.scoring.checks import describe_call
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.tasks import Task

OVERALL_VERDICT = "the judge's verdict on the assertions as a whole"


def _align_call(check: Check, calls: Sequence[tuple[str, Json]]) -> Check:
    """Compare arguments by value: a program that saves a file again may sort keys, or write 25.0 as 25."""
    name, _, arguments = check.subject.partition(" ")
    with suppress(ValueError):
        return replace(check, subject=describe_call(*calls[calls.index((name, orjson.loads(arguments)))]))
    return check


def _align_verdicts(verdicts: list[Check], task: Task) -> list[Check]:
    """Match verdicts to the task's statements.

    τ² records the judge's text, which may reword, merge or drop them.
    """
    statements = task.criteria.nl_assertions or []
    if not statements:  # A failure is kept, to explain why a replay changes the reward.
        return [verdict for verdict in verdicts if not verdict.met]
    is_scored = any(
        verdict.scoring or verdict.component in task.criteria.reward_basis for verdict in verdicts
    )
    if not is_scored or {verdict.subject for verdict in verdicts} == set(statements):
        return verdicts
    if len(verdicts) != len(statements):
        overall = replace(verdicts[0], met=all(verdict.met for verdict in verdicts), note=OVERALL_VERDICT)
        verdicts = [overall] * len(statements)
    return [
        replace(verdict, subject=statement) for verdict, statement in zip(verdicts, statements, strict=True)
    ]


def align_checks(checks: Sequence[Check], task: Task) -> list[Check]:
    """Return `checks` with the subjects that a replay of `task` would produce."""
    calls = {
        "ACTION": [(action.name, action.arguments) for action in task.actions],
        "ENV_ASSERTION": [
            (assertion.func_name, assertion.arguments) for assertion in task.criteria.env_assertions or []
        ],
    }
    verdicts = [check for check in checks if check.component == "NL_ASSERTION"]
    other_checks = [
        _align_call(check, calls[check.component]) if check.component in calls else check
        for check in checks
        if check.component != "NL_ASSERTION"
    ]
    return other_checks + _align_verdicts(verdicts, task)
