"""Tests of the audit. Each defect is injected into a valid dataset, and must cause no other finding."""

import pytest

from support.cli import run_cli
from taugrid.audit import audit
from taugrid.participants.registry import AGENTS
from taugrid.schema.episode import Episode
from taugrid.schema.results import Results, RunInfo
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import pack
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.mock import DOMAIN

DB = {
    "users": {"ann": {"user_id": "ann", "name": "Ann", "tasks": ["t1"]}},
    "tasks": {"t1": {"task_id": "t1", "title": "Order 5104", "status": "pending"}},
}


def build_action(name, **arguments):
    return {"name": name, "arguments": arguments}


COMPLETE_TASK = build_action("update_task_status", task_id="t1", status="completed")
TRANSFER = build_action("transfer_to_human_agents", summary="Beyond me.")


def build_task(
    task_id="defective",
    instructions="Finish my 3 chores.",
    actions=(COMPLETE_TASK,),
    initial_state=None,
    **criteria,
):
    criteria = {"actions": list(actions), **criteria}
    return {
        "id": task_id,
        "user_scenario": {"instructions": instructions},
        "initial_state": initial_state,
        "evaluation_criteria": criteria,
    }


def build_dataset(*tasks, edition="fresh", splits=None):
    valid_task = build_task("valid", "Tick it off.", communicate_info=["completed"])
    files = dict(pack(DOMAIN, db=DB, tasks=[valid_task, *tasks], splits=splits or {}, policy="").files)
    files["dataset.json"] = files["dataset.json"].replace(b'"fresh"', f'"{edition}"'.encode())
    return Dataset(files, "test-dataset")


def get_finding_keys(result):
    return {(finding.task_id, finding.kind) for finding in result.findings}


CREATE_TWO = [build_action("create_task", user_id="ann", title=title) for title in ("Wash", "Dry")]
INVALID_INITIAL_STATE = {"initialization_actions": [{"env_type": "user", "func_name": "nothing"}]}


@pytest.mark.parametrize(
    ("defective_task", "kinds"),
    [
        (build_task(), ""),
        (build_task(actions=[build_action("get_users")]), "noop_passes transfer_passes"),
        (build_task(actions=[TRANSFER], reward_basis=["ACTION"]), "transfer_passes"),
        (
            build_task(actions=[COMPLETE_TASK, build_action("create_task", user_id="bob", title="x")]),
            "reference_write_fails",
        ),
        (build_task(actions=[COMPLETE_TASK, build_action("get_users", who="ann")]), "reference_read_fails"),
        (
            build_task(actions=[build_action("gone")], reward_basis=["ACTION"]),
            "reference_read_fails reference_scores_zero",
        ),
        (build_task(actions=CREATE_TWO), "order_dependent"),
        (
            build_task(
                actions=[
                    COMPLETE_TASK,
                    build_action("update_task_status", task_id="t1", status="pending"),
                    CREATE_TWO[0],
                ]
            ),
            "",
        ),
        (build_task(communicate_info=["3"]), "accidental_fact"),
        (build_task(communicate_info=["10"]), ""),
        (build_task(communicate_info=[" "]), "empty_check"),
        (build_task(communicate_info=["7"], reward_basis=["DB"]), "empty_check"),
        (build_task(communicate_info=["7"], reward_basis=["COMMUNICATE"]), "empty_check"),
        (build_task(actions=[COMPLETE_TASK, COMPLETE_TASK]), "empty_check"),
        (build_task(reward_basis=[]), "empty_check noop_passes transfer_passes"),
        (build_task(instructions="tick  it OFF."), "duplicate"),
        (build_task(initial_state=INVALID_INITIAL_STATE), "broken"),
        ({"id": "defective"}, "broken"),
    ],
)
def test_audit_reports_exactly_the_injected_defect(defective_task, kinds):
    assert get_finding_keys(audit(build_dataset(defective_task))) == {
        ("defective", kind) for kind in kinds.split()
    }


def test_fact_inside_longer_number_is_accidental_only_with_substring_matching():
    (finding,) = audit(build_dataset(build_task(communicate_info=["10"]), edition="tau2")).findings
    assert (finding.kind, '"5104"' in finding.detail) == ("accidental_fact", True)


def test_fact_in_greeting_is_accidental_only_if_greeting_counts():
    defective_task = build_task(communicate_info=["customer service"])
    assert get_finding_keys(audit(build_dataset(defective_task, edition="tau2"))) == {
        ("defective", "accidental_fact")
    }
    assert get_finding_keys(audit(build_dataset(defective_task))) == set()


def test_task_in_both_splits_is_duplicate():
    assert get_finding_keys(audit(build_dataset(splits={"train": ["valid"], "test": ["valid"]}))) == {
        ("valid", "duplicate")
    }


def test_task_is_never_passed_if_scored_and_passed_only_by_oracle():
    dataset = build_dataset(build_task("hard"), build_task("unscored", "Other words."))

    def build_run(agent, domain="mock", **rewards):
        episodes = [Episode(task_id, 0, "user_stop", reward=reward) for task_id, reward in rewards.items()]
        labels = list(filter(None, [AGENTS[agent].label]))
        return Results(agent, RunInfo(domain=domain, agent=agent, labels=labels), dataset.tasks, episodes)

    runs = [
        build_run("act", valid=0, hard=0, unscored=None),
        build_run("react", valid=1, hard=0),
        build_run("oracle", hard=1),
    ]
    result = audit(dataset, runs)
    assert get_finding_keys(result) == {("hard", "never_passed")}
    assert "0 of 2 scored" in result.to_text()
    assert "oracle is excluded" in result.to_text()
    with pytest.raises(BadInput, match="Its domain is retail"):
        audit(dataset, [build_run("act", "retail", valid=1)])


def test_audit_command_exits_with_1_and_escapes_task_id(tmp_path):
    for name, content in build_dataset(build_task("a\x1b[2Jb", actions=[])).files.items():
        (tmp_path / name).write_bytes(content)
    stdout = run_cli("audit", tmp_path, status=1).stdout
    assert "1 of 2 tasks flagged" in stdout
    assert "The no-op baseline passes: 1\n  a [2Jb" in stdout
