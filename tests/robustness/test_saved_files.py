"""Hand-edited files give the same result as a clean file, or an error that names the line and the cause."""

import csv
import io
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

import taugrid
from support.cli import run_cli
from support.shop_runs import CANCEL, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.analysis.usage import load_prices
from taugrid.cli.main import main
from taugrid.faults.profile import load_profile
from taugrid.formats.csv import write_csv
from taugrid.report.comparisons import format_csv
from taugrid.runner.config import read_config
from taugrid.runner.plan import build_run_plan
from taugrid.runner.settings import parse_settings
from taugrid.sweeps.config import read_sweep_file
from taugrid.sweeps.plan import Sweep
from taugrid.util.env import load_env_file

TASK_IDS = ["7", "007", "8", "010", "1.1", "1.10", "no", "False", "1e3", "1000", "1_000", "0/4", "1:30", "90"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Create a working directory with a dataset, and return a home directory with a space in its name."""
    write_shop(tmp_path / "shop", *(build_shop_task(CANCEL, id=task_id) for task_id in TASK_IDS))
    (home := tmp_path / "Zoé's home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(home))
    return home


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def build_plan(**settings):
    return build_run_plan(parse_settings({"dataset": "shop", "agent": "oracle"} | settings))


def load_env_variables(_):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", {})
        load_env_file()
        return os.environ


FILES = {
    "faults.yaml": ('# Ёж\nrules:\n- kind: "timeout"\n  rate: 0.5\n', lambda path: load_profile(str(path))),
    "run.yaml": ('save_to: 結果/café\nagent: "act"\n', read_config),
    "run.json": ('{"save_to": "café",\n\t"agent": "act"}\n', read_config),
    "sweep.yaml": ('name: café\nmatrix:\n  agent: ["act", react]\n', read_sweep_file),
    "prices.yaml": ('# Prix, à jour\n"mine": {input: 1e-1, output: 8}\n', load_prices),
    "tasks.json": (
        json.dumps([build_shop_task(CANCEL, id="Zoé")], indent="\t", ensure_ascii=False),
        lambda path: build_plan(tasks=path).tasks,
    ),
    "policy.md": ("Sé amable.\n\n親切に。\n", lambda path: build_plan(policy=path).policy),
    ".env": ('# Clés\n\nKEY="a b"\n', load_env_variables),
}


@pytest.mark.parametrize("name", FILES)
def test_windows_file_gives_same_result_or_requests_utf_8(name):
    text, read_file = FILES[name]
    expected = read_file(write_file(name, text))
    assert expected
    assert read_file(write_file(name, text.replace("\n", "\r\n").encode("utf-8-sig"))) == expected
    utf_16_without_bom = text.encode("ascii", "ignore").decode().encode("utf-16-le")
    for content in (text.encode("utf-16"), utf_16_without_bom, f"{text} é".encode("cp1252", "replace")):
        with pytest.raises(BadInput, match=rf"{name}, line \d+: this is not UTF-8"):
            read_file(write_file(name, content))


@pytest.mark.parametrize("name", [name for name in FILES if name != "policy.md"])
def test_curly_quotes_are_rejected_with_line_number(name):
    text, read_file = FILES[name]
    line = text[: text.index('"')].count("\n") + 1
    with pytest.raises(BadInput, match=f"{name}, line {line}: it has a curly quote"):
        read_file(write_file(name, text.replace('"', "“", 1).replace('"', "”", 1)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run.yaml", "seed: 1\nagent_llm_args:\n\ttop_k: 1", "Line 3 has a tab"),
        ("run.yaml", "seed:\xa01\nagent: act", "Line 1 has a non-breaking"),
        ("run.yaml", "agent_llm_args:\n\xa0\xa0seed: 1", "line 2: it has a non-breaking"),
        ("run.yaml", "seed: 1\nagent: \x1b[1mact", "line 2: it has a control character"),
        ("run.yaml", "agent_llm_args: {temperature: 0,7}", "line 1: .*Write 0.5 and not 0,5"),
        ("run.yaml", "agent_llm_args: {temperature:1}", "line 1: .*a space after each colon"),
        ("run.yaml", "agent: !!binary YWN0", "line 1: a ! starts a tag"),
        ("run.yaml", "probe: !!bool perhaps", "does not fit its !!tag"),
        ("run.yaml", "num-trials: 1\nnum_trials: 2", "num_trials is set twice"),
        ("run.yaml", "dataset: shop\ndomain: retail", "dataset is set twice"),
        ("run.json", '{"seed": 1, "seed": 2}', '"seed" is set twice'),
        ("faults.yaml", "rules: [{kind: timeout, limit: no}]", "limit must not be a boolean"),
        (".env", "A=1\n\nset KEY=secret\n", "line 3: write it as NAME=VALUE"),
        (".env", 'KEY="secret\n', "line 1: write it as NAME=VALUE"),
    ],
)
def test_malformed_file_is_rejected(name, text, message):
    with pytest.raises(BadInput, match=message) as raised:
        FILES[name][1](write_file(name, text))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("task_id", TASK_IDS)
def test_yaml_task_id_is_read_verbatim(task_id):
    assert list(build_plan(**read_config(write_file("run.yaml", f"task-ids: [{task_id}]"))).tasks) == [
        task_id
    ]
    sweep = f"matrix: {{task_ids: [[{task_id}]]}}\nsettings: {{dataset: shop, agent: oracle}}"
    assert list(Sweep(write_file("sweep.yaml", sweep)).runs[0].plan.tasks) == [task_id]


def test_yaml_numbers_are_parsed_as_written():
    text = "seed: 010\nshard: 0/4\nsave_to: 2024-05-15\nprobe: no\nmax_steps: 1_000\n"
    text += "agent_llm_args: {top_p: 1e-3, temperature: 0.70, think: no, logit_bias: {42: -100}}"
    settings = parse_settings(read_config(write_file("run.yaml", text)) | {"dataset": "shop"})
    assert (settings.seed, settings.shard, settings.save_to) == (10, "0/4", "2024-05-15")
    assert (settings.probe, settings.max_steps) == (False, 1000)
    arguments = {"top_p": 0.001, "temperature": 0.7, "think": False, "logit_bias": {"42": -100}}
    assert settings.agent_llm_args == arguments


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task_ids": [1.10]}, "Put the id in quotes"),
        ({"seed": False}, "seed cannot be the boolean false"),
        ({"user_llm_args": {"temperature": "0,7"}}, "temperature must be a plain number"),
    ],
)
def test_ambiguous_setting_is_rejected(settings, message):
    with pytest.raises(BadInput, match=message):
        build_plan(**settings)


TAU1_TASK = {"instruction": "You want help.", "actions": []}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (build_shop_task(id=1.10), "Put it in quotes"),
        (build_shop_task(id=None), "Put it in quotes"),
        (build_shop_task(("cancel_pending_order ", {})), 'Did you mean "cancel_pending_order"'),
        (build_shop_task(comunicate_info=["10"]), 'Did you mean "communicate_info"'),
        (build_shop_task(actions=[{"name": CANCEL[0], "kwargs": CANCEL[1]}]), 'Did you mean "arguments"'),
        (TAU1_TASK | {"actions": [{"name": CANCEL[0], "arguments": CANCEL[1]}]}, 'Did you mean "kwargs"'),
        (TAU1_TASK | {"output": ["10"]}, 'Did you mean "outputs"'),
    ],
)
def test_malformed_task_is_rejected_in_file_and_dataset(task, message):
    for settings in ({"tasks": [task]}, {"dataset": write_shop(Path("malformed"), task)}):
        with pytest.raises(BadInput, match=message):
            build_plan(**settings)


def test_dataset_with_editor_lock_file_is_read():
    Path("shop/.#tasks.json").symlink_to("someone@somewhere.1234")
    assert build_plan().tasks


def test_quoted_number_is_sent_as_number():
    quoted = {"temperature": "0.6", "max_tokens": "512", "stop": "1", "extra_body": {"top_k": "-1"}}
    arguments = parse_settings({"dataset": "shop", "agent_llm_args": quoted}).agent_llm_args
    assert repr(arguments) == repr(
        quoted | {"temperature": 0.6, "max_tokens": 512, "extra_body": {"top_k": -1}}
    )


def build_alias_expansion(first, template):
    """Return YAML in which each line references the previous line nine times."""
    lines = (
        f"a{number + 1}: &a{number + 1} {template % ', '.join([f'*a{number}'] * 9)}" for number in range(12)
    )
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    "text",
    [
        build_alias_expansion("[x]", "[%s]"),
        build_alias_expansion("{x: 1}", "{<<: [%s]}"),
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]",
        "matrix: &itself [*itself]",
        "#" * (2**20 + 1),
    ],
    ids=["aliases", "merges", "long text", "cycle", "huge"],
)
def test_unbounded_yaml_is_rejected(text):
    with pytest.raises(BadInput, match=r"too large or too deep|larger than 1 MiB"):
        read_sweep_file(write_file("sweep.yaml", text))


def test_tilde_expands_in_config_file_and_after_equals_sign(run_evaluation, home):
    write_file(home / "my policy.md", "Be brief.")
    write_file(home / "my tasks.json", json.dumps([build_shop_task(CANCEL, id="mine")]))
    config = "policy: ~/my policy.md\ntasks: ~/my tasks.json\nsave_to: ~/my run\nagent: oracle"
    results = run_evaluation("shop", **read_config(write_file("run.yaml", config)))
    assert (results.info.policy, list(results.tasks)) == ("Be brief.", ["mine"])
    assert main(["export", "~/my run", "--format=csv", "--output=~/my run.csv"]) == 0
    assert len(taugrid.load(home / "my run.csv").episodes) == 1


def test_ascii_locale_reads_utf_8_and_reports_unencodable_file_name():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    write_file("run.yaml", "# 結果\ndataset: shop\nagent: oracle\npolicy: Zoé.md")
    assert "LC_ALL=C.UTF-8" in run_cli("run", "--config=run.yaml", env=ascii_only, status=2).stderr


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_csv_cells_are_not_formulas_with_either_delimiter(run_evaluation, delimiter):
    formulas = ["=1+1", "\t@a", "a;=1+1;", 'a;"+1', "a\n-1+1", "＝1"]
    results = run_evaluation("shop", agent="oracle", num_tasks=1)
    results.episodes[:] = [
        replace(results.episodes[0], task_id="a;=1", problem=formula) for formula in formulas
    ]
    tables = [
        write_csv(results).decode(),
        format_csv([{"run": "a", "cell": formula} for formula in formulas]),
    ]
    for table in tables:
        assert table.startswith("\ufeff")
        cells = [cell for row in csv.reader(io.StringIO(table[1:]), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@＝"))] == []


def test_env_file_cannot_make_tool_server_load_code():
    write_file(".env", "PYTHONPATH=.\nLD_PRELOAD=./custom.so\nKEY=kept\n")
    assert load_env_variables(None) == {"KEY": "kept"}
