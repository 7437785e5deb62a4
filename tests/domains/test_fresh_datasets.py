"""Properties of every generated dataset. TAUGRID_TEST_WIDE=1 checks 20 seeds of 200 tasks."""

import os

import pytest

from taugrid.audit import audit
from taugrid.audit.checks import TaskSimulator
from taugrid_domains.kit.generation import generate, list_generated_domains
from taugrid_domains.kit.runtime.environment import TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor

SEEDS, TASK_COUNT = (range(20), 200) if os.environ.get("TAUGRID_TEST_WIDE") else (range(1, 3), 40)


@pytest.fixture(
    scope="module",
    params=[(domain, seed) for domain in list_generated_domains() for seed in SEEDS],
    ids=lambda param: f"{param[0]}-{param[1]}",
)
def dataset(request):
    domain, seed = request.param
    return generate(domain, seed=seed, num_tasks=TASK_COUNT)


def iter_mutations(value):
    """Yield every copy of `value` that has one changed leaf or one removed list element."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from (value | {key: mutated} for mutated in iter_mutations(child))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield [*value[:index], *value[index + 1 :]]
            yield from ([*value[:index], mutated, *value[index + 1 :]] for mutated in iter_mutations(child))
    elif isinstance(value, bool):
        yield not value
    elif value is not None:
        yield value + ("7" if isinstance(value, str) else 1)


def swap_number_types(value):
    """Return `value` with 25 for 25.0 and 25.0 for 25, because models emit either form."""
    if isinstance(value, dict):
        return {key: swap_number_types(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(swap_number_types, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return float(value) if type(value) is int else value


def test_oracle_passes_every_task_and_trivial_agents_pass_none(dataset, run_evaluation, tmp_path):
    directory = tmp_path / "dataset"
    directory.mkdir()
    for name, content in dataset.files.items():
        (directory / name).write_bytes(content)
    for agent, reward in [("oracle", 1), ("noop", 0), ("transfer", 0)]:
        run = run_evaluation(str(directory), agent=agent, user="scripted", task_ids=list(dataset.tasks))
        assert len(run.episodes) == TASK_COUNT
        unexpected_task_ids = [
            episode.task_id
            for episode in run.episodes
            if (episode.reward, episode.verified) != (reward, reward)
        ]
        assert unexpected_task_ids == [], agent


def test_audit_reports_no_findings(dataset):
    result = audit(dataset)
    assert (result.task_count, result.findings) == (TASK_COUNT, [])


def test_score_ignores_int_or_float_argument_type(dataset):
    executor = ToolExecutor(dataset)
    for task in dataset.tasks.values():
        simulator = TaskSimulator(TaskEnvironment(executor, task))
        episode = simulator.simulate_solution(
            [call._replace(arguments=swap_number_types(call.arguments)) for call in simulator.calls]
        )
        assert (episode.reward, episode.differences) == (1, []), task.id


def test_task_fails_when_any_write_is_dropped_or_mutated(dataset):
    executor = ToolExecutor(dataset)
    mutant_count, surviving_mutants = 0, []
    for task in dataset.tasks.values():
        simulator = TaskSimulator(TaskEnvironment(executor, task))
        assert simulator.reference.reward == 1
        for index in simulator.write_indexes:
            write = simulator.calls[index]
            for replacement in [
                [],
                *([write._replace(arguments=arguments)] for arguments in iter_mutations(write.arguments)),
            ]:
                mutant_count += 1
                if simulator.simulate_solution(
                    [*simulator.calls[:index], *replacement, *simulator.calls[index + 1 :]]
                ).reward:
                    surviving_mutants.append((task.id, write, replacement))
    assert mutant_count > TASK_COUNT
    assert surviving_mutants == []
