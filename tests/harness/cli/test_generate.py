import hashlib
import json
import shlex
from functools import cache
from statistics import mean

import pytest

from support.cli import run_cli, run_cli_json
from taugrid import load
from taugrid.cli.main import main
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import DIFFICULTIES, MAX_TASKS, generate, list_generated_domains

# The default dataset's digest per generator version. Published scores depend on it: increment VERSION first.
DIGESTS = {("airline", 3): "a1769664edcf43f4", ("retail", 3): "1ea9a2c59ca07f20"}
COMPLICATIONS = {"several-requests", "condition", "fallback", "change-of-mind", "pressure", "refusal", "fact"}

generate_cached = cache(generate)
parametrize_request_domains = pytest.mark.parametrize("domain", ["airline", "retail"])


@parametrize_request_domains
def test_default_dataset_changes_only_with_the_generator_version(domain):
    dataset = generate_cached(domain)
    digest = hashlib.sha256(b"".join(dataset.files[name] for name in ("db.json", "tasks.json", "policy.md")))
    assert digest.hexdigest()[:16] == DIGESTS[domain, dataset.manifest.generator_version]


@pytest.mark.parametrize("domain", list_generated_domains())
def test_generate_output_is_independent_of_the_hash_seed(domain, tmp_path):
    options = "--seed=-5", "--num-tasks=30", "--difficulty=hard"
    summary = run_cli_json("generate", domain, *options, "-o", tmp_path / "new", env={"PYTHONHASHSEED": "7"})
    assert [path.name for path in tmp_path.iterdir()] == ["new"]
    written, expected = (
        Dataset.from_directory(tmp_path / "new"),
        generate(domain, seed=-5, num_tasks=30, difficulty="hard"),
    )
    assert [name for name, data in expected.files.items() if written.files[name] != data] == []
    assert (written.manifest.seed, written.manifest.difficulty) == (-5, "hard")
    assert (summary["tasks"], summary["splits"]) == (30, {"base": 30, "train": 18, "test": 12})
    assert (summary["fingerprint"], summary["folder"]) == (written.fingerprint, written.origin)


@parametrize_request_domains
def test_smaller_dataset_is_a_prefix_of_the_default_dataset(domain):
    small_dataset, default_dataset = generate(domain, num_tasks=7), generate_cached(domain)
    assert list(small_dataset.tasks.values()) == list(default_dataset.tasks.values())[:7]
    assert (
        small_dataset.fingerprint
        == default_dataset.fingerprint
        != generate(domain, seed=1, num_tasks=1).fingerprint
    )


@parametrize_request_domains
def test_difficulty_adds_requests_and_complications_to_the_same_database(domain):
    datasets = [generate(domain, difficulty=difficulty) for difficulty in DIFFICULTIES]
    assert len({dataset.fingerprint for dataset in datasets}) == 1
    request_counts, complication_counts = (
        [mean(map(measure, dataset.tasks.values())) for dataset in datasets]
        for measure in (
            lambda task: task.ticket.count("\n"),
            lambda task: len(COMPLICATIONS.intersection(task.categories)),
        )
    )
    assert 1 == request_counts[0] < request_counts[1] < request_counts[2]
    assert 0 == complication_counts[0] < complication_counts[1] < complication_counts[2]


def test_suggested_command_runs_the_generated_dataset(tmp_path):
    stdout = run_cli("generate", "airline", "--seed=2", "--num-tasks=5", "-o", tmp_path / "my airline").stdout
    run_cli(*shlex.split(stdout.partition("Try it: taugrid ")[2]), "--save-to", tmp_path / "run")
    episodes = load(tmp_path / "run").episodes
    assert [(episode.reward, episode.verified) for episode in episodes] == [(1, 1)] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["airlnie"], 'Did you mean "airline"?'),
        (["mock"], 'no generator for "mock"'),
        (["retail", "--num-tasks=0"], "at least 1"),
        (["airline", f"--num-tasks={MAX_TASKS + 1}"], "at most 50,000"),
        (["retail", f"--seed={2**64}"], "seed is too large"),
        (["retail", "-o", "."], "current directory"),
        (["retail", "-o", "used"], "is not empty"),
        (["retail", "-o", "used/notes.txt"], "Not a directory"),
        (["retail", "-o", "used/notes.txt/inside"], "not a writable directory"),
    ],
)
def test_generate_reports_bad_input_and_writes_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    notes = tmp_path / "used" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    assert main(["generate", "-o", "new", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == [notes.parent, notes] and notes.read_text() == "mine"


def test_generate_fills_an_empty_directory_and_never_overwrites_a_dataset(tmp_path):
    directory = tmp_path / "shop"
    directory.mkdir()
    arguments = ["generate", "retail", "--num-tasks=2", "-o", str(directory)]
    assert (main([*arguments, "--seed=1"]), main([*arguments, "--seed=2"])) == (0, 2)
    assert json.loads((directory / "dataset.json").read_text())["seed"] == 1
