"""A stored run resumes with the models and sampling that it recorded."""

import shutil
from pathlib import Path

import pytest

import taugrid
from support.models import build_error_response
from support.shop_runs import STOP
from taugrid import BadInput
from taugrid.cli.main import main

FIXTURES = Path(__file__).parents[2] / "fixtures"
RELEASED_DEFAULT = "gpt-4.1-2025-04-14"


@pytest.fixture(autouse=True)
def released_runs(tmp_path, monkeypatch, models):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "release-0.1.0", tmp_path / "copy"))
    shutil.copytree(FIXTURES / "format-1" / "small", "small")
    for variable in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "HOSTED_VLLM_API_BASE"):
        monkeypatch.setenv(variable, models.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    for name in (RELEASED_DEFAULT, "agent", "user"):
        models.models[name] = lambda body: "Hello." if body.get("tools") else STOP


@pytest.fixture
def run_small(run_evaluation):
    return lambda **settings: run_evaluation(
        "small", **{"num_tasks": 1, "num_trials": 2, "save_to": None} | settings
    )


@pytest.mark.parametrize("is_named", [True, False])
def test_released_run_resumes_with_its_default_models(run_small, models, is_named):
    directory = f"runs/small-tool-calling-{RELEASED_DEFAULT}-ea05bd"
    results = run_small(save_to=directory if is_named else None)
    assert (results.source, [item.scored for item in results.episodes]) == (directory, [True, True])
    assert list(models.requests) == [RELEASED_DEFAULT]
    assert results.info.reported_models["user"] == {"name": RELEASED_DEFAULT}


def test_released_run_with_connection_arguments_still_sends_no_temperature(run_small, models):
    settings = {"agent_llm": "hosted_vllm/agent", "user_llm": "hosted_vllm/user"}
    other = run_small(**settings)
    assert other.info.settings["user_llm_args"] == {"temperature": 0}
    models.requests.clear()
    results = run_small(
        **settings, agent_llm_args={"api_base": models.url}, user_llm_args={"api_base": models.url}
    )
    assert (results.source, len(results.episodes)) == ("runs/small-tool-calling-agent-ab686b", 2)
    assert ["temperature" in body for body in models.requests["user"]] == [False]


def test_released_sweep_resumes_and_grows_with_its_default_models(models):
    path = Path("sweep.yaml")
    path.write_text(path.read_text().replace("trials: 1", "trials: 2").replace("calling]", "calling, retry]"))
    assert main(["sweep", "sweep.yaml"]) == 0
    for name in ("tool-calling", "retry"):
        results = taugrid.load(f"runs/sweep/{name}")
        assert (results.info.agent_llm, results.info.user_llm) == (RELEASED_DEFAULT, RELEASED_DEFAULT)
        assert len(results.episodes) == 2


def test_named_run_fills_unset_settings_and_rejects_changed_ones(run_small, models):
    run_small(
        save_to="run",
        agent_llm="hosted_vllm/agent",
        user_llm="hosted_vllm/user",
        user_llm_args={"top_p": 0.5},
    )
    assert len(run_small(save_to="run", num_trials=3).episodes) == 3
    assert [body["top_p"] for body in models.requests["user"]] == [0.5] * 3
    with pytest.raises(BadInput, match=r"top_p: was 0\.5, is now 0\.9"):
        run_small(save_to="run", num_trials=4, user_llm_args={"top_p": 0.9})


def test_unnamed_run_does_not_inherit_the_explicit_settings_of_another(run_small, models):
    settings = {"user": "scripted", "agent_llm": "hosted_vllm/agent", "max_retries": 0}
    models.models["agent"] = [build_error_response(503, "Unavailable.")]
    first, second = run_small(**settings, agent_llm_args={"temperature": 0.7}), run_small(**settings)
    assert first.source != second.source
    assert second.info.settings["agent_llm_args"] == {"temperature": 0}
