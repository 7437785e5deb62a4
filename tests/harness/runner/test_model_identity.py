"""A run never mixes the episodes of two models that are served under one name."""

from itertools import cycle

import pytest
import yaml

import taugrid
from support.models import start_fake_models
from support.shop_runs import CANCEL, STOP, build_shop_task, write_shop
from taugrid import BadInput
from taugrid.analysis.comparison import find_setting_differences
from taugrid.cli.main import main
from taugrid.models.names import is_same_name, is_same_path
from taugrid.sweeps.merge import merge_directories
from taugrid.util.errors import ModelChangedError


def build_vllm_listing(root):
    return [{"id": "agent", "root": root, "parent": None}]


def build_adapter_listing(base_root, adapter_root):
    return [{"id": "base", "root": base_root}, {"id": "agent", "root": adapter_root, "parent": "base"}]


def build_llama_listing(**meta):
    return [{"id": "model.gguf", "owned_by": "llamacpp", "meta": {"n_params": 360, "size": 700} | meta}]


@pytest.fixture
def shop(tmp_path):
    tasks = [
        build_shop_task(CANCEL, id=str(index), nl_assertions=["Polite."], reward_basis=["NL_ASSERTION"])
        for index in (0, 1)
    ]
    return write_shop(tmp_path / "shop", *tasks)


@pytest.fixture
def run_shop(run_evaluation, models, tmp_path):
    dataset = write_shop(tmp_path / "plain", *(build_shop_task(CANCEL, id=str(index)) for index in range(2)))
    defaults = {
        "save_to": tmp_path / "run",
        "max_concurrency": 1,
        "user": "scripted",
        **models.configure_role("agent", ["No."]),
    }
    return lambda **settings: run_evaluation(dataset, **defaults | settings)


@pytest.mark.parametrize("probe", [True, False])
@pytest.mark.parametrize("role", ["agent", "user", "judge"])
def test_resume_is_rejected_when_responses_name_another_model(
    run_evaluation, shop, models, tmp_path, role, probe
):
    settings = {
        "save_to": tmp_path / "run",
        "probe": probe,
        "max_retries": 0,
        **models.configure_role("agent", ["No."]),
    }
    settings |= models.configure_role("user", lambda body: STOP if len(body["messages"]) > 2 else "Hello.")
    settings |= models.configure_role("judge", ["No verdict."])
    models.reported_names[role] = "first"
    before = run_evaluation(shop, **settings)
    models.reported_names[role] = "second"
    with pytest.raises(ModelChangedError, match=f'{role} model .* was "first", is now "second"'):
        run_evaluation(shop, **settings, num_trials=2)
    after = taugrid.load(before.source)
    assert [item.transcript for item in after.episodes] == [item.transcript for item in before.episodes]


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        (build_vllm_listing("Qwen/Qwen3-8B"), build_vllm_listing("Qwen/Qwen3-32B"), "root"),
        (build_adapter_listing("a/base", "/a/final"), build_adapter_listing("a/base", "/b/final"), "root"),
        (build_adapter_listing("a/base", "/a"), build_adapter_listing("b/base", "/a"), "parent_root"),
        (build_llama_listing(), build_llama_listing(size=350), "size"),
    ],
)
def test_resume_is_rejected_when_the_listing_describes_other_weights(run_shop, models, old, new, field):
    models.listing = old
    run_shop()
    request_count, models.listing = len(models.requests["agent"]), new
    with pytest.raises(ModelChangedError, match=rf"\({field}\): was"):
        run_shop(num_trials=2)
    assert len(models.requests["agent"]) == request_count
    models.listing = old
    assert len(run_shop(num_trials=2).episodes) == 4


@pytest.mark.parametrize("source", ["response", "listing"])
def test_swap_during_a_run_stores_no_episode_of_the_new_model(run_shop, models, tmp_path, source):
    def generate_reply(body):
        name = "second" if taugrid.load(tmp_path / "run").episodes else "first"
        if source == "response":
            models.reported_names["agent"] = name
        else:
            models.listing = build_vllm_listing(name)
        return name

    with pytest.raises(ModelChangedError, match='was "first", is now "second"'):
        run_shop(**models.configure_role("agent", generate_reply))
    [episode] = taugrid.load(tmp_path / "run").episodes
    assert "second" not in [entry.text for entry in episode.transcript]


@pytest.mark.parametrize(
    ("name", "listing"),
    [("Smol-360M", build_llama_listing(n_ctx=4096)), ("agent", None), ("Smol-360M", ["malformed"])],
)
def test_moved_server_with_the_same_model_resumes(run_shop, models, name, listing):
    models.listing, models.reported_names["agent"] = build_llama_listing(n_ctx=8192), "/a/smol-360m.gguf"
    run_shop()
    with start_fake_models() as moved:
        moved.listing, moved.reported_names["agent"] = listing, name
        assert len(run_shop(num_trials=2, **moved.configure_role("agent", ["No."])).episodes) == 4


@pytest.mark.parametrize(
    ("name", "settings"), [("model-router", {}), ("auto", {}), ("gateway", {"allow_model_change": True})]
)
def test_router_may_report_several_models(run_shop, models, name, settings):
    names = cycle(["first", "second"])

    def generate_reply(body):
        models.reported_names[name] = next(names)
        return "No."

    models.models[name] = generate_reply
    assert [item.scored for item in run_shop(agent_llm=f"hosted_vllm/{name}", **settings).episodes] == [
        True
    ] * 2


def test_alias_is_pinned_to_its_first_snapshot(run_shop, models):
    for trial_count, name in enumerate(["gpt-4o", "gpt-4o-2024-08-06", "gpt-4o"], start=1):
        models.reported_names["agent"] = name
        run_shop(num_trials=trial_count)
    models.reported_names["agent"] = "gpt-4o-2024-11-20"
    with pytest.raises(ModelChangedError, match="2024-08-06"):
        run_shop(num_trials=4)


def test_merge_rejects_shards_of_two_models_and_keeps_the_identity(run_shop, models, tmp_path):
    shards = [tmp_path / f"shard-{index}" for index in range(3)]
    for index, listing in enumerate([None, build_vllm_listing("a/first"), build_vllm_listing("a/second")]):
        models.listing = listing
        run_shop(shard=f"{index}/3", num_trials=2, save_to=shards[index])
    with pytest.raises(BadInput, match="a/second"):
        merge_directories(shards, tmp_path / "run")
    merge_directories(shards[:2], tmp_path / "run")
    with pytest.raises(ModelChangedError, match="a/first"):
        run_shop(num_trials=2)
    [difference] = find_setting_differences(*map(taugrid.load, shards[1:]))
    assert (difference["name"], difference["under_test"]) == ("agent served model", True)


@pytest.mark.parametrize(
    ("prefix", "variable"),
    [
        ("hosted_vllm", "HOSTED_VLLM_API_BASE"),
        ("openai", "OPENAI_BASE_URL"),
        ("hosted_vllm", "TAUGRID_AGENT_API_BASE"),
    ],
)
def test_endpoint_from_the_environment_is_recorded_and_compared(
    run_shop, models, monkeypatch, caplog, prefix, variable
):
    settings = {"agent_llm": f"{prefix}/agent", "agent_llm_args": None}
    monkeypatch.setenv(variable, models.url.replace("//", "//user:password-1@") + "?key=password-2")
    assert run_shop(**settings).info.operation["agent_llm_args"] == {"api_base": models.url}
    with start_fake_models() as moved:
        moved.configure_role("agent", ["No."])
        monkeypatch.setenv(variable, moved.url)
        run_shop(**settings, num_trials=2)
    assert f"was {models.url} and is now {moved.url}" in caplog.text


@pytest.fixture
def run_sweep(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shop(tmp_path / "plain")
    models.models["agent"] = ["No."]

    def execute_sweep(trial_count, *flags, **vllm):
        entry = {"model": "hosted_vllm/agent", "api_base": models.url, "vllm": vllm}
        settings = {"dataset": "plain", "user": "scripted", "agent_llm": "served", "num_trials": trial_count}
        content = {"models": {"served": entry}, "matrix": {"seed": [1, 2]}, "settings": settings}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(content))
        return main(["sweep", "study.yaml", *flags])

    return execute_sweep


@pytest.mark.parametrize("flags", [[], ["--shared-store"]])
def test_sweep_rejects_another_model_or_other_vllm_options(run_sweep, models, monkeypatch, capsys, flags):
    monkeypatch.setenv("TAUGRID_DATABASE", "shared.sqlite")
    arguments = "--tool-call-parser hermes --max-model-len 8192 --hf-token secret-value"
    models.listing = build_vllm_listing("a/first")
    assert run_sweep(1, *flags, args=arguments) == 0
    for change, message in [
        ({"args": f"{arguments} --quantization fp8"}, 'vllm.args --quantization: was null, is now "fp8"'),
        ({"args": "--tool-call-parser hermes"}, "vllm.args --max-model-len: was 8192, is now null"),
        ({"args": arguments, "image": "other"}, "vllm.image: was"),
    ]:
        assert run_sweep(2, *flags, **change) == 2
        assert message in capsys.readouterr().err
    equivalent = "--max_model_len=8192 --gpu-memory-utilization 0.5 -tp 2 --tool-call-parser hermes"
    assert run_sweep(2, *flags, args=equivalent, gpus=[0, 1]) == 0
    models.listing = build_vllm_listing("a/second")
    assert run_sweep(3, *flags, args=equivalent) == 2
    assert 'was "a/first", is now "a/second"' in capsys.readouterr().err


def test_sweep_ignores_the_index_at_which_a_container_mounts_weights(run_sweep, models):
    models.listing = build_vllm_listing("/weights/0")
    assert run_sweep(1) == 0
    assert taugrid.load("runs/study/seed-1").info.reported_models == {"agent": {"name": "agent"}}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("openai/GPT-5.2", "gpt-5.2-2025-12-11", True),
        ("anthropic/claude-sonnet-4.5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("models/gemini-2.0-flash", "gemini-2.0-flash-001", True),
        ("llama3:latest", "llama3", True),
        ("mistral-large-latest", "mistral-large-2411", True),
        ("gpt-4o", "gpt-4o-mini", False),
        ("gpt-4.1", "gpt-4", False),
        ("qwen3:8b", "qwen3:32b", False),
        ("Qwen3-4B", "Qwen3-4B-2507", False),
        ("model-v1", "model-v2", False),
        ("/a/model.gguf", "/b/model.gguf", False),
    ],
)
def test_name_equivalence(first, second, expected):
    assert is_same_name(first, second) == is_same_name(second, first) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Qwen/Qwen3-8B", "/cache/hub/models--Qwen--Qwen3-8B/snapshots/ab12", True),
        ("/job-1/Qwen3-8B/", "/job-2/Qwen3-8B", True),
        ("Qwen/Qwen3-8B", "other/Qwen3-8B", False),
        ("/c/models--a--b/snapshots/ab12", "/c/models--a--b/snapshots/cd34", False),
        ("/a/checkpoint-500", "/b/checkpoint-500", False),
    ],
)
def test_path_equivalence(first, second, expected):
    assert is_same_path(first, second) == is_same_path(second, first) == expected
