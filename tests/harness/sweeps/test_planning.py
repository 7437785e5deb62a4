"""Parsing, validating and planning a sweep file."""

from collections import Counter
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cli import run_cli, run_cli_json
from support.reference import REPOSITORY, SHARED, needs_shared
from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.runner.queue import EpisodeQueue
from taugrid.runner.scheduler import ScheduledRun, _interleave_episodes
from taugrid.runner.settings import Shard
from taugrid.sweeps.docker import get_served_models
from taugrid.sweeps.dry_run import check_models
from taugrid.sweeps.plan import Sweep
from taugrid.sweeps.stores import open_directory_stores

EXAMPLES = REPOSITORY / "examples" / "sweeps"


def build_served_entry(name, *gpus, args=""):
    return {"model": f"hosted_vllm/org/{name}", "vllm": {"gpus": list(gpus), "args": args}}


def list_run_names(path):
    return [run.name for run in Sweep(path).runs]


@needs_shared
def test_qwen3_example_plans_24_runs_in_four_stages(tmp_path):
    data = {"TAUGRID_DATA": str(SHARED / "datasets")}
    dry_run = run_cli_json(
        "sweep", EXAMPLES / "qwen3.yaml", "--backend=docker", "--dry-run", cwd=tmp_path, env=data
    )
    assert (len(dry_run["runs"]), dry_run["episodes"]) == (24, 9900)
    assert [stage["models"] for stage in dry_run["stages"]] == [
        *(["qwen3-32b", f"qwen3-{size}b"] for size in (4, 8, 14)),
        ["qwen3-32b"],
    ]
    assert not list(tmp_path.iterdir())


def test_adapter_is_served_by_its_base():
    sweep = Sweep(EXAMPLES / "base-vs-lora.yaml")
    agents = {run.cell["agent_llm"]: run.plan.models["agent"] for run in sweep.runs}
    assert agents["tuned"].name == "hosted_vllm/tuned"
    assert agents["tuned"].arguments == agents["base"].arguments
    assert [(stage.name, len(stage.runs), stage.exclusive_models) for stage in sweep.stages] == [
        ("base", 12, ["base"])
    ]
    models = get_served_models(sweep)
    assert "--enable-lora --lora-modules tuned=your-name/your-adapter" in " ".join(models["base"].arguments)
    assert "--tensor-parallel-size 2" in " ".join(models["customer"].arguments)


def test_local_adapter_directory_is_mounted(write_sweep, tmp_path):
    (tmp_path / "my adapter").mkdir()
    models = {"base": build_served_entry("base", 0), "tuned": {"base": "base", "lora": "my adapter"}}
    path = write_sweep({"user": "scripted"}, models=models, matrix={"agent_llm": ["tuned"]})
    base = get_served_models(Sweep(path))["base"]
    assert base.weight_directories == {"/weights/0": tmp_path / "my adapter"}
    assert "tuned=/weights/0" in base.arguments


def test_vllm_arguments_are_split_with_shell_quoting(write_sweep):
    models = {"m": build_served_entry("m", 0, args="""--hf-overrides '{"x": 1}'""")}
    path = write_sweep({"user": "scripted"}, models=models, matrix={"agent_llm": ["m"]})
    assert get_served_models(Sweep(path))["m"].arguments[-2:] == ["--hf-overrides", '{"x": 1}']


def test_exclusion_accepts_a_scalar_or_a_list(write_sweep):
    matrix = {"agent": ["oracle", "noop", "transfer"], "seed": [1, 2]}
    assert list_run_names(
        write_sweep(matrix=matrix, exclude=[{"agent": ["noop", "transfer"], "seed": 2}])
    ) == [
        "seed-1_oracle",
        "seed-2_oracle",
        "seed-1_noop",
        "seed-1_transfer",
    ]


def test_equivalent_cells_are_deduplicated(write_sweep):
    matrix = {
        "agent": ["oracle", "act"],
        "agent_llm": ["openai/a", "openai/b"],
        "faults": ["none", "flaky"],
        "fault_intensity": [0.5, 2],
    }
    runs = Sweep(write_sweep({"user": "scripted"}, matrix=matrix)).runs
    assert Counter(run.plan.participants.agent_name for run in runs) == {"oracle": 3, "act": 6}


def test_run_names_ignore_order_and_distinguish_files_with_the_same_name(write_sweep, tmp_path):
    for directory in "ab":
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "policy.md").write_text(f"Policy {directory}.")
    first = list_run_names(
        write_sweep(matrix={"agent": ["noop", "oracle"], "policy": ["a/policy.md", "b/policy.md"]})
    )
    second = list_run_names(
        write_sweep(matrix={"policy": ["b/policy.md", "a/policy.md"], "agent": ["oracle", "noop"]})
    )
    assert len(set(first)) == 4
    assert list_run_names(write_sweep(matrix={"agent": ["noop"], "policy": ["a/policy.md"]})) == first[:1]
    assert set(first) == set(second)


ORACLE_MATRIX = {"agent": ["oracle"]}
MODELS_SECTION = {"models": {"small": build_served_entry("small", 0)}}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({}, 'needs a "matrix"'),
        ({"matrix": {"agents": ["act"]}}, 'Did you mean "agent"'),
        ({"matrix": {"agent": []}}, "matrix.agent"),
        ({"matrix": {"agent": ["oracle", "raect"]}}, 'Did you mean "react"'),
        (
            {"matrix": ORACLE_MATRIX | {"faults": ["flaky", "flakey"]}},
            r'run oracle_flakey: .*Did you mean "flaky"',
        ),
        ({"matrix": ORACLE_MATRIX | {"dataset": ["shop"]}}, "in both the matrix and the settings"),
        ({"matrix": ORACLE_MATRIX | {"seed": list(range(2001))}}, "2,001 cells"),
        ({"matrix": ORACLE_MATRIX, "exclude": [{"agent": "oracel"}]}, 'Did you mean "oracle"'),
        ({"matrix": ORACLE_MATRIX, "exclude": [{"seed": 1}]}, '"seed" is not in the matrix'),
        ({"matrix": ORACLE_MATRIX, "exclude": [ORACLE_MATRIX]}, "match every cell"),
        ({"matrix": ORACLE_MATRIX, "servers": {"fresh-retail": "http://x"}}, 'Did you mean "retail"'),
        (
            {"matrix": ORACLE_MATRIX, "servers": {"retail": "localhost:8701"}},
            "study.yaml: servers: .* not a web",
        ),
        ({"matrix": ORACLE_MATRIX, "budget": 1000}, r"dictionary\. Example: budget: \{tokens"),
        ({"matrix": ORACLE_MATRIX, "models": {"m": "openai/m"}}, r"dictionary\. Example: models: "),
        ({"matrix": ORACLE_MATRIX, "exclude": ORACLE_MATRIX}, r"Example: exclude: \["),
        ({"matrix": ORACLE_MATRIX, "num-trials": 2}, 'Put it under "settings"'),
        ({"matrix": ORACLE_MATRIX, "settings": {"dataset": ["shop", "shop"]}}, 'move it to "matrix"'),
        ({"matrix": {"model": ["small"]}, **MODELS_SECTION}, "is agent_llm"),
        ({"matrix": {"agent": ["act"]}, **MODELS_SECTION}, "--agent-llm"),
        ({"matrix": {"agent_llm": ["openai/a"]}, **MODELS_SECTION}, "user_llm would default to gpt-5.2"),
        ({"matrix": ORACLE_MATRIX, "budgets": {}}, 'Did you mean "budget"'),
        ({"matrix": ORACLE_MATRIX, "settings": {"save_to": "x"}}, "on the command line"),
        ({"matrix": {"agent": ["external"]}}, "does not support a human participant or an external agent"),
        ({"matrix": {"agent_llm": ["smal"]}, **MODELS_SECTION}, 'Did you mean "small"'),
        ({"matrix": {"agent_llm": ["small"]}, **MODELS_SECTION}, "needs its server's address"),
        ({"matrix": {"agent_llm": ["small"]}, **MODELS_SECTION, "budget": {"cost": 5}}, "needs the price"),
        (
            {"matrix": ORACLE_MATRIX, "models": {"tuned": {"base": "gone", "lora": "x"}}},
            'the base of "tuned"',
        ),
        ({"matrix": ORACLE_MATRIX, "models": {"m": {"model": "org/m", "vllm": {}}}}, "hosted_vllm/"),
    ],
)
def test_invalid_sweep_file_is_rejected_with_a_specific_message(write_sweep, sections, message):
    with pytest.raises(BadInput, match=message):
        check_models(Sweep(write_sweep(**sections)), addresses_known=True)


def test_concurrent_models_need_memory_limits_to_share_a_gpu(write_sweep):
    def get_models_with_arguments(args):
        models = {name: build_served_entry(name, 0, args=args) for name in ("a", "b", "user")}
        return get_served_models(
            Sweep(write_sweep({"user_llm": "user"}, models=models, matrix={"agent_llm": ["a", "b"]}))
        )

    with pytest.raises(BadInput, match="user and a would both allocate nearly all memory of GPU 0"):
        get_models_with_arguments("")
    assert len(get_models_with_arguments("--gpu-memory-utilization=0.45")) == 3


def test_scripted_user_has_one_run_for_all_personas(write_sweep):
    matrix = {"user": ["scripted", "llm"], "persona": ["terse", "upset"]}
    sweep = Sweep(write_sweep({"agent": "oracle", "user_llm": "openai/customer"}, matrix=matrix))
    assert [tuple(run.cell.values()) for run in sweep.runs] == [
        ("scripted", None),
        ("llm", "terse"),
        ("llm", "upset"),
    ]


def test_dry_run_lists_default_models(write_sweep):
    output = run_cli("sweep", write_sweep(matrix={"agent_llm": ["openai/a", "openai/b"]}), "--dry-run").stdout
    assert "The agent uses openai/a, openai/b\nThe user uses gpt-5.2" in output


def test_invalid_sweep_file_creates_no_output_directory(write_sweep, tmp_path):
    result = run_cli("sweep", write_sweep(matrix={"agent": ["oracle", "raect"]}), status=2)
    assert "study.yaml" in result.stderr
    assert not (tmp_path / "runs").exists()


@given(st.integers(1, 40), st.integers(0, 300), st.integers(0, 10**6), st.sampled_from([0, 1]))
def test_zero_or_one_based_shards_partition_the_episodes(count, episode_count, shift, first_index):
    shards = [
        Shard.from_string(f"{index}/{count}").shift_index(shift)
        for index in range(first_index, first_index + count)
    ]
    indexes_by_shard = [
        [index for index in range(episode_count) if shard.contains_episode(index)] for shard in shards
    ]
    assert sorted(index for indexes in indexes_by_shard for index in indexes) == list(range(episode_count))
    assert list(map(len, indexes_by_shard)) == [shard.count_episodes(episode_count) for shard in shards]


@pytest.mark.parametrize("text", ["5/4", "1", "-1/4", "0/0", "a/b", "1/200000"])
def test_invalid_shard_error_shows_the_syntax(text):
    with pytest.raises(BadInput, match="Write I/N"):
        Shard.from_string(text)


def test_runs_are_interleaved_evenly_in_blocks(write_sweep, tmp_path):
    write_shop(tmp_path / "shop", *(build_shop_task(CANCEL, id=str(index)) for index in range(64)))
    sweep = Sweep(write_sweep({"num_trials": 3}, matrix={"agent": ["oracle", "noop"]}))
    with open_directory_stores(sweep) as stores:
        runs = {
            ScheduledRun(
                EpisodeQueue(run.plan, stores[run]), runner=None, semaphores=[], on_episode=None
            ): run
            for run in sweep.runs
        }
        order = [
            (runs[scheduled_run], pending) for scheduled_run, pending in _interleave_episodes(list(runs))
        ]
    assert len({(run, pending) for run, pending in order}) == 2 * 64 * 3
    assert [run.name for run, _ in order[:48]] == ["oracle"] * 16 + ["noop"] * 16 + ["oracle"] * 16
    for prefix_length in range(1, len(order)):
        started_counts = Counter((run, pending.task_id) for run, pending in islice(order, prefix_length))
        counts = [started_counts[run, task_id] for run in sweep.runs for task_id in run.plan.tasks]
        assert max(counts) - min(counts) <= 1
