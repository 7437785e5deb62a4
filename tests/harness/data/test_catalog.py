import json
import os
import subprocess
import sys

import pytest

from taugrid.cli.main import main
from taugrid.data.catalog import find_dataset, get_canonical_name
from taugrid_domains.kit.inputs import BadInput


@pytest.fixture(autouse=True)
def disable_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_MIRROR", "unset://127.0.0.1")
    monkeypatch.setenv("TAUGRID_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def create_dataset(directory, name="tau2-retail"):
    directory.mkdir(parents=True)
    (directory / "dataset.json").write_text(json.dumps({"name": name, "domain": "retail", "edition": "tau2"}))
    return str(directory)


def test_canonical_name_maps_tau2_domain_names_to_datasets():
    names = ["retail", "telecom-workflow", "tau1-retail", "banking"]
    assert [get_canonical_name(name) for name in names] == [
        "tau2-retail",
        "tau2-telecom",
        "tau1-retail",
        "banking",
    ]


def test_lookup_prefers_path_then_taugrid_data_then_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_DATA", os.pathsep.join(["absent", "first", "", "second"]))
    for relative_path in ("cache/tau2-retail", "second/tau2-retail", "first/tau2-retail", "retail"):
        directory = create_dataset(tmp_path / relative_path)
        assert find_dataset("retail").origin == directory


def test_taugrid_data_entry_may_be_a_dataset_directory(tmp_path, monkeypatch):
    directory = create_dataset(tmp_path / "mounted")
    monkeypatch.setenv("TAUGRID_DATA", directory)
    assert find_dataset("retail").origin == find_dataset("tau2-retail").origin == directory
    with pytest.raises(BadInput, match="cannot download tau2-airline"):
        find_dataset("airline")


def test_unrelated_directory_does_not_shadow_a_dataset_name(tmp_path):
    (tmp_path / "retail").mkdir()
    directory = create_dataset(tmp_path / "cache/tau2-retail")
    assert find_dataset("retail").origin == directory


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("listed", "listed has no dataset.json"),
        ("retail", "listed/tau2-retail has no dataset.json"),
        ("tasks.json", "tasks.json is a file"),
        ("tau1-retial", 'Did you mean "tau1-retail"'),
    ],
)
def test_lookup_of_a_non_dataset_reports_the_cause(name, message, tmp_path, monkeypatch):
    (tmp_path / "listed/tau2-retail").mkdir(parents=True)
    (tmp_path / "tasks.json").write_text("[]")
    monkeypatch.setenv("TAUGRID_DATA", "listed")
    with pytest.raises(BadInput, match=message):
        find_dataset(name)


def test_data_list_shows_custom_and_unreadable_datasets(tmp_path, capsys):
    custom_directory = create_dataset(tmp_path / "cache/custom", "custom")
    create_dataset(tmp_path / "cache/broken")
    (tmp_path / "cache/broken/dataset.json").write_text("{")
    assert main(["data", "list", "--json"]) == 0
    rows = {
        row["name"]: (row["status"], row["folder"]) for row in json.loads(capsys.readouterr().out)["datasets"]
    }
    assert (rows["custom"], rows["tau1-retail"]) == (("ready", custom_directory), ("not pulled", None))
    assert rows["broken"][0] == "unreadable"
    assert main(["data", "list"]) == 0
    assert ["custom", "ready", custom_directory] in [
        line.split(maxsplit=2) for line in capsys.readouterr().out.splitlines()
    ]


def test_lookup_of_a_stored_dataset_does_not_import_the_pull_code(tmp_path):
    create_dataset(tmp_path / "cache/tau2-retail")
    script = (
        "import sys, taugrid.data.catalog as catalog; catalog.find_dataset('retail'); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"httpx", "filelock", "docstring_parser", "taugrid.data.upstream.pull"} & set(imported)
