"""A CSV export that a spreadsheet or pandas saved again."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taugrid.analysis.metrics import metrics
from taugrid.formats.export import export_results
from taugrid.formats.inference import get_planned_tasks
from taugrid.formats.load import open_source
from taugrid.formats.spreadsheet import NumberParser
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Usage
from taugrid.schema.results import Results, RunInfo
from taugrid_domains.kit.inputs import BadInput


def export_episodes(path, task_ids):
    usage = {"agent": Usage(3, 12_345, 1_000, 1.234, 0.015625)}
    episodes = [
        Episode(task_id, trial, "user_stop", reward=float(trial or index), seconds=12.5, usage=usage)
        for index, task_id in enumerate(task_ids)
        for trial in range(2)
    ]
    info = RunInfo(dataset="tau2-retail", trials=2, labels=["first, label", "second"])
    export_results(Results("source", info, get_planned_tasks({}, episodes), episodes), "csv", path)
    return path


@pytest.fixture
def path(tmp_path):
    return export_episodes(tmp_path / "run.csv", ["1", "2"])


def group_thousands(frame):
    return frame.assign(agent_prompt_tokens="12.345", agent_completion_tokens="1.000")


@pytest.mark.parametrize(
    "resave",
    [
        lambda frame: frame.to_csv(),
        lambda frame: frame.to_csv(sep="\t", na_rep="NA"),
        lambda frame: frame.to_csv(sep=";", decimal=",", index=False),
        lambda frame: frame.to_csv(decimal=","),
        lambda frame: group_thousands(frame).to_csv(sep=";", decimal=","),
        lambda frame: frame.assign(agent_prompt_tokens="12,345", agent_completion_tokens="1E+03").to_csv(),
        lambda frame: "sep=;\r\n" + frame.to_csv(sep=";", lineterminator="\r\n"),
        lambda frame: "Results\n\n" + frame.rename(columns=str.title).to_csv(),
        lambda frame: frame.astype({"task_id": float, "trial": float, "trials": float}).to_csv(),
        lambda frame: frame.assign(reward=frame.reward.map({0: "FALSE", 1: "TRUE"})).to_csv(),
        lambda frame: frame[frame.columns[::-1]].assign(comment="seen").to_csv(),
    ],
)
def test_resaved_export_has_the_same_content(path, resave):
    expected = open_source(path)
    path.write_text(resave(pd.read_csv(path)), encoding="utf-8", newline="")
    assert open_source(path) == expected
    assert metrics(expected)["pass_hat_k"] == {"1": 0.75, "2": 0.5}


def test_export_appended_to_itself_has_the_same_episodes(path):
    expected = open_source(path).episodes
    path.write_bytes(path.read_bytes() * 2)
    assert open_source(path).episodes == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "task_id;trial;reward;ending;seconds\na;0;1;user_stop;1.234",
            r'line 2, column seconds: "1\.234" is',
        ),
        ("task_id,trial,ending,reward\na,0,user_stop,0,5", "line 2 has 5 cells"),
        ("task_id,trial,reward,ending,reward\na,0,1,user_stop,0", 'two columns named "reward"'),
        ("task_id,trial,reward,ending\na,0,yes,user_stop", "line 2: reward"),
        (
            "task_id,trial,reward,ending,agent\na,0,1,timeout,x\nb,0,1,timeout,y",
            "line 3 .* its agent differs",
        ),
        ("task_id,trial,reward,ending\na,0,1,user_stop\nTotal,,1,", "line 3: trial: Field required"),
        ("task_id,trial,ending\na,0,user_stop", "task_id, trial, reward and ending"),
    ],
)
def test_ambiguous_table_is_rejected_with_the_cause(path, text, message):
    path.write_text(text)
    with pytest.raises(BadInput, match=message):
        open_source(path)


def test_task_ids_merged_by_pandas_are_rejected(tmp_path):
    path = export_episodes(tmp_path / "run.csv", ["1.1", "1.10"])
    pd.read_csv(path).to_csv(path)
    with pytest.raises(BadInput, match="Import task_id as text"):
        open_source(path)


def test_task_ids_that_look_like_numbers_or_missing_values_stay_text(tmp_path):
    path = export_episodes(tmp_path / "run.csv", ["1.0", "NA"])
    assert list(open_source(path).tasks) == ["1.0", "NA"]
    assert next(csv.reader(io.StringIO(path.read_text("utf-8-sig"))))[:3] == ["task_id", "trial", "reward"]


@given(st.integers(0, 10**9), st.integers(0, 4), st.sampled_from([".,", ",.", ", ", ". "]), st.booleans())
def test_number_parser_returns_the_value_of_a_formatted_number(digits, precision, separators, is_grouped):
    value = digits / 10**precision
    cell = f"{value:{',' * is_grouped}.{precision}f}".translate(str.maketrans(".,", separators))
    parser = NumberParser([cell, f"0{separators[0]}5"], ";")
    assert parser.parse_cell(cell, "cell", is_integer=False) == value
