"""Valid results files with one mutation, passed through loading, metrics, export and rescoring."""

import json
from contextlib import suppress

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from limits.mutations import CHANGES, changed, places
from support import result_files
from support.models import build_tool_calls
from support.service import reply_as_customer
from support.shop_runs import CANCEL, write_shop
from taugrid.analysis.metrics import metrics
from taugrid.cli.text.metrics import format_details, format_summary
from taugrid.cli.text.rescore import format_rescore_summary
from taugrid.formats.export import FORMATS, export_results
from taugrid.formats.load import open_source
from taugrid.formats.rescore import rescore_source
from taugrid_domains.kit.inputs import BadInput

REASONING_MESSAGE = result_files.build_agent_message("<think>So.</think>Done.") | {
    "usage": {"prompt_tokens": 5},
    "cost": 0.1,
}
EXTERNAL_FILES = {
    "tau1.json": [
        result_files.build_tau1_episode(
            [
                *result_files.build_tau1_call(),
                REASONING_MESSAGE,
                result_files.build_user_message(result_files.STOP),
            ]
        ),
        result_files.build_tau1_crash(task_id=1),
    ],
    "react.json": [
        result_files.build_tau1_episode(
            [
                result_files.build_text_action(*CANCEL, "Thought: so\n"),
                result_files.build_user_message("API output: {}"),
            ],
            prompt=result_files.REACT,
        )
    ],
    "tau2.json": result_files.build_tau2_results(
        [
            result_files.build_simulation(
                [*result_files.build_tau2_call(), REASONING_MESSAGE | {"generation_time_seconds": 1}],
                db_check={"db_match": True},
            )
            | {"duration": 1.5, "agent_cost": 0.1, "seed": 1}
        ],
        [result_files.build_tau2_task(communicate_info=["Done"], nl_assertions=["Kind."])],
        temperature=0,
    ),
    "steps.jsonl": [
        {
            "task_id": "0",
            "trial": 0,
            "reward": 1,
            "steps": [
                {"side": "user", "say": "Hi"},
                {"tool": CANCEL[0], "arguments": CANCEL[1], "content": "{}"},
            ],
        }
    ],
}


def duplicate_episodes(content):
    """Return `content` with each episode twice, so that mutated numbers are also summed."""
    if isinstance(content, list):
        return content * 2
    simulations = content.get("simulations")
    return content | {"simulations": simulations * 2} if isinstance(simulations, list) else content


def is_usable(path, shop):
    """Return False if `path` is rejected with a `BadInput` that names it. Other exceptions fail the test."""
    try:
        results = open_source(path)
        run_metrics = metrics(results)
    except BadInput as error:
        assert path.name in str(error)
        return False
    assert run_metrics["scored"] <= run_metrics["planned"]
    assert orjson.dumps(
        [run_metrics, format_summary(run_metrics), format_details(run_metrics)],
        option=orjson.OPT_NON_STR_KEYS,
    )
    for name in FORMATS:
        with suppress(BadInput):
            export_results(results, name, path.with_name("exported"))
    with suppress(BadInput):
        rescoring = rescore_source(path, str(shop))
        findings = rescoring.build_findings() | {"metrics": metrics(rescoring.rescored)}
        assert orjson.dumps([findings, format_rescore_summary(findings)], option=orjson.OPT_NON_STR_KEYS)
    return True


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path / "shop")


@pytest.fixture
def export_run(run_evaluation, models, shop, tmp_path):
    """Return a function that exports a taugrid run with every optional field in the given format."""

    def reply_as_agent(request):
        return "It is cancelled." if request["messages"][-1]["role"] == "tool" else build_tool_calls(CANCEL)

    def run_and_export(format_name):
        roles = models.configure_role("agent", reply_as_agent) | models.configure_role(
            "user", reply_as_customer
        )
        run_evaluation(shop, faults={"rules": [{"kind": "duplicate"}]}, save_to=tmp_path / "run", **roles)
        export_results(open_source(tmp_path / "run"), format_name, tmp_path / "export")
        return (tmp_path / "export").read_bytes()

    return run_and_export


@pytest.mark.parametrize("name", [*EXTERNAL_FILES, "export.tau1", "export.tau2"])
def test_file_with_one_mutated_value_is_usable_or_rejected(name, export_run, shop, tmp_path):
    original = EXTERNAL_FILES.get(name) or json.loads(export_run(name.removeprefix("export.")))
    assert is_usable(result_files.save_json(tmp_path / name, original), shop)
    outcomes = set()

    @given(st.sampled_from(list(places(original))), st.sampled_from(CHANGES))
    def check_mutation(path, change):
        outcomes.add(
            is_usable(
                result_files.save_json(tmp_path / name, duplicate_episodes(changed(original, path, change))),
                shop,
            )
        )

    check_mutation()
    assert outcomes == {True, False}


def test_csv_with_one_mutated_cell_is_usable_or_rejected(export_run, shop, tmp_path):
    header, row = export_run("csv").decode().splitlines()
    file, outcomes = tmp_path / "run.csv", set()

    @given(st.integers(0, row.count(",")), st.sampled_from([*CHANGES, '"', "\r", "a,b"]))
    def check_mutation(column, change):
        line = ",".join(changed(row.split(","), [column], str(change)))
        file.write_text(f"{header}\n{line}\n{line}\n")
        outcomes.add(is_usable(file, shop))

    check_mutation()
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["tau2.json", "tau2.json.gz", "steps.jsonl"])
def test_file_with_mutated_bytes_is_usable_or_rejected(name, shop, tmp_path):
    file = result_files.save_json(tmp_path / name, EXTERNAL_FILES[name.removesuffix(".gz")])
    original = file.read_bytes()

    @settings(max_examples=40)
    @given(st.integers(0, len(original)), st.sampled_from([0, 1, 9, len(original)]), st.binary(max_size=3))
    def check_splice(start, length, inserted):
        file.write_bytes(spliced := original[:start] + inserted + original[start + length :])
        assert is_usable(file, shop) or spliced != original

    check_splice()


def test_out_of_range_values_in_an_export_are_rejected(export_run, tmp_path):
    original = json.loads(export_run("tau2"))
    episode = ("simulations", 0, "info", "taugrid")
    for path, change, problem in [
        ((*episode, "ledger", 0, "applied"), 2**40, "0, 1 or 2 times"),
        ((*episode, "usage", "agent", "requests"), 2**63, "usage contains a number that is too large"),
        (("taugrid", "trials"), 2**63, "out of range"),
        (("taugrid", "settings", "fingerprints"), "", "must be an object"),
    ]:
        with pytest.raises(BadInput, match=problem):
            open_source(result_files.save_json(tmp_path / "run.json", changed(original, path, change)))
    header, row = export_run("csv").decode().splitlines()
    cells = changed(row.split(","), [header.split(",").index('"agent_requests"')], str(2**64))
    (tmp_path / "run.csv").write_text(f"{header}\n{','.join(cells)}\n")
    with pytest.raises(BadInput, match="line 2: agent_requests"):
        open_source(tmp_path / "run.csv")
