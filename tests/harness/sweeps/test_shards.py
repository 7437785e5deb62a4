"""Running shards separately, and merging them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import taugrid as api
from support.cli import run_cli, run_cli_json
from support.reference import REPOSITORY

FAULT_SETTINGS = {"agent": "oracle", "faults": "chaos", "time_scale": 0, "num_trials": 3}


def read_outcomes(directory):
    return [
        (
            episode.task_id,
            episode.trial,
            episode.reward,
            episode.ending,
            [entry.fault for entry in episode.ledger],
        )
        for episode in api.load(directory).episodes
    ]


@pytest.fixture
def shard_directories(run_evaluation, shop):
    return [run_evaluation(shop, shard=f"{index}/4", **FAULT_SETTINGS).source for index in range(4)]


def test_merged_shards_equal_the_unsharded_run(shard_directories, run_evaluation, shop, tmp_path):
    assert [len(read_outcomes(shard)) for shard in shard_directories] == [5, 5, 4, 4]
    partial_merge = run_cli("merge", *shard_directories[:3], "-o", tmp_path / "whole", status=1)
    assert "4 episodes have no score" in partial_merge.stderr
    assert run_cli_json("merge", *shard_directories, shard_directories[0], "-o", tmp_path / "whole")[
        "complete"
    ]
    assert read_outcomes(tmp_path / "whole") == read_outcomes(run_evaluation(shop, **FAULT_SETTINGS).source)


def test_merge_rejects_shards_of_different_runs_and_writes_nothing(
    shard_directories, run_evaluation, shop, tmp_path
):
    other_run = run_evaluation(shop, shard="1/4", seed=9, **FAULT_SETTINGS).source
    assert (
        "seed: was 300, is now 9"
        in run_cli("merge", shard_directories[0], other_run, "-o", tmp_path / "whole", status=2).stderr
    )
    assert "not the directory of a run" in run_cli("merge", shop, "-o", tmp_path / "whole", status=2).stderr
    assert not (tmp_path / "whole").exists()


def test_complete_shard_exits_0_and_uses_a_suffixed_directory(shop, tmp_path):
    result = run_cli("run", "--dataset", shop, "--agent=oracle", "--shard=2/2", cwd=tmp_path)
    assert "Shard 2/2 is complete" in result.stderr
    assert [directory.name.endswith("-shard-0-of-2") for directory in (tmp_path / "runs").iterdir()] == [True]


def test_merged_slurm_shards_equal_the_unsharded_sweep(write_sweep, tmp_path):
    settings = {name: value for name, value in FAULT_SETTINGS.items() if name != "agent"}
    path = write_sweep(settings, matrix={"agent": ["oracle", "oracle-blind"]})
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for index in ("1", "2"):
        environment = os.environ | {
            "SLURM_ARRAY_TASK_ID": index,
            "SLURM_ARRAY_TASK_COUNT": "2",
            "PATH": search_path,
        }
        subprocess.run(
            [REPOSITORY / "examples/sweeps/slurm.sh", path, "my parts"], env=environment, check=True
        )
    merged = run_cli_json("merge", *(tmp_path / "my parts").glob("shard-*"), "-o", "whole")
    run_cli("sweep", path)
    assert (merged["scored"], Path(merged["report"]).exists()) == (36, True)
    for run in ("oracle", "oracle-blind"):
        assert read_outcomes(tmp_path / "whole" / run) == read_outcomes(tmp_path / "runs/study" / run)


def test_shared_store_rejects_a_shard_with_different_settings(write_sweep, tmp_path):
    environment = {"TAUGRID_DATABASE": str(tmp_path / "shared.sqlite")}
    for index, seed, status in [(0, 1, 0), (1, 2, 2), (1, 1, 0)]:
        path = write_sweep({"seed": seed}, matrix={"agent": ["oracle"]})
        result = run_cli(
            "sweep", path, f"--shard={index}/2", "--shared-store", status=status, env=environment
        )
        assert ("seed: was 1, is now 2" in result.stderr) == (seed == 2)
