import gzip
import json

import pytest

from support import result_files as files
from support.cli import run_cli
from support.models import build_error_response, build_tool_calls
from support.shop_runs import CANCEL, LOOK_UP, STOP, build_shop_task
from support.small_shop import build_address_call
from support.todo_list import CREATE, NOTIFICATIONS, SCENARIO, write_todo_list
from taugrid.cli.main import main

WORK = [build_tool_calls(LOOK_UP), "Cancel it?", build_tool_calls(CANCEL), "It is done."]
TEMPLATE = (
    "{% for tool in tools %}[tool]{{ tool | tojson }}\n{% endfor %}"
    "{% for message in messages %}{{ '[' + message.role + ']' + message.content }}"
    "{% for call in message.tool_calls %}[call]{{ call.function | tojson }}{% endfor %}\n{% endfor %}"
)


@pytest.fixture
def export(tmp_path, capsys):
    def run(source, *flags, name="out.jsonl"):
        (path := tmp_path / name).unlink(missing_ok=True)
        capsys.readouterr()
        status = main(["export", str(source), "--format=sft", "-o", str(path), "--json", *map(str, flags)])
        report = json.loads(capsys.readouterr().out)
        assert (status, path.exists()) == ((0, True) if report["episodes"] else (1, False))
        opener = gzip.open if name.endswith(".gz") else open
        rows = []
        if path.exists():
            with opener(path) as lines:
                rows = list(map(json.loads, lines))
        return rows, {reason: count for reason, count in report["left_out"].items() if count}

    return run


@pytest.fixture
def run(run_evaluation, models, shop):
    """A run whose agent takes these turns in each episode."""

    def run_agent(turns=WORK, dataset=shop, **settings):
        def agent(body):
            return turns[min(sum(item["role"] == "assistant" for item in body["messages"]), len(turns)) - 1]

        user = models.configure_role(
            "user", lambda body: ["Help.", "Yes.", STOP][len(body["messages"]) // 2 - 1]
        )
        return run_evaluation(dataset, **models.configure_role("agent", agent) | user | settings).source

    return run_agent


@pytest.mark.parametrize("agent", ["tool-calling", "retry", "react", "few-shot", "ground-truth"])
def test_row_is_the_agents_last_request_and_its_reply(run, export, models, shop, agent):
    (shop / "few_shot.jsonl").write_text("".join(f'{{"messages_display": "chat {n}"}}\n' for n in range(9)))
    written = [
        f"Thought:\nSo.\nAction:\n{json.dumps({'name': n, 'arguments': a})}" for n, a in (LOOK_UP, CANCEL)
    ]
    turns = [written[0], "Cancel it?", written[1], "It is done."] if agent == "react" else WORK
    faults = {"rules": [{"kind": "unavailable", "tools": "reads", "limit": 1}]}
    source = run(turns, agent=agent, task_ids=["cancel"], faults=faults, time_scale=0)
    [row], _ = export(source, "--arguments-as-text", "--include-baselines")
    request = models.requests["agent"][-1]
    reply = {"role": "assistant", "content": "It is done."}
    assert row["messages"] == [*({"content": ""} | item for item in request["messages"]), reply]
    assert row["tools"] == request.get("tools", [])


def test_solo_agent_ends_with_its_call_to_stop(run_evaluation, export, models, shop):
    (shop / "tasks.json").write_text(
        json.dumps([build_shop_task(CANCEL, id="cancel") | {"ticket": "Cancel it."}])
    )
    agent = models.configure_role("agent", [build_tool_calls(CANCEL), build_tool_calls(("done", {}))])
    [row], _ = export(run_evaluation(shop, agent="solo", task_ids=["cancel"], **agent).source)
    assert "Cancel it." in row["messages"][0]["content"]
    assert row["messages"][-1]["tool_calls"][0]["function"] == {"name": "done", "arguments": {}}
    assert row["tools"] == models.requests["agent"][-1]["tools"]


def test_nothing_private_is_written(run_evaluation, export, models, tmp_path):
    user = models.configure_role(
        "user", [build_tool_calls(NOTIFICATIONS), "<think>Hidden wish</think>Add it.", STOP]
    )
    agent = models.configure_role(
        "agent", [build_tool_calls(CREATE, reasoning_content="A plan", thinking_blocks=["sealed"]), "Added."]
    )
    source = run_evaluation(write_todo_list(tmp_path / "todo"), **user, **agent).source
    assert export(source) == ([], {"unknown_split": 1})
    text = json.dumps(export(source, "--include-test")[0])
    assert "Add it." in text
    for private in (SCENARIO, NOTIFICATIONS[0], "fern is dry", "Hidden wish", "A plan", "sealed", STOP):
        assert private not in text
    [row], _ = export(source, "--include-test", "--include-reasoning")
    assert row["messages"][3]["reasoning_content"] == "A plan"


def test_only_successes_outside_the_test_split_are_written(run, export):
    source = run([*WORK[:3], "It is 20.4."], task_ids=["cancel", "move", "held-out"], num_trials=2)
    rows, left_out = export(source, name="out.jsonl.gz")
    assert [(row["task_id"], row["trial"]) for row in rows] == [("cancel", 0), ("cancel", 1)]
    assert left_out == {"failed": 2, "test_split": 2}
    assert len(export(source, "--include-test")[0]) == 4
    assert export(source, "--rescore") == (rows, left_out)


def test_custom_task_is_not_mistaken_for_the_train_task_with_its_id(run, export):
    source = run(
        [*WORK[:3], "It is 20.4."], tasks=[build_shop_task(CANCEL, id="cancel", communicate_info=["20.4"])]
    )
    assert export(source) == ([], {"unknown_split": 1})


def test_baselines_and_outages_are_left_out(run, run_evaluation, export, shop):
    oracle = run_evaluation(shop, agent="oracle", task_split_name="train").source
    assert export(oracle) == ([], {"baseline": 2})
    assert len(export(oracle, "--include-baselines")[0]) == 2
    assert export(run([build_error_response(503, "down")], task_ids=["cancel"], max_retries=0)) == (
        [],
        {"unscored": 1},
    )


def test_recovered_keeps_the_episodes_that_got_past_a_fault(run_evaluation, export, shop):
    faults = {"rules": [{"kind": "unavailable", "rate": 0.4}]}
    run_agent = run_evaluation(shop, agent="oracle-blind", task_ids=["cancel"], num_trials=12, faults=faults)
    faulted = [item.trial for item in run_agent.episodes if any(entry.fault for entry in item.ledger)]
    rows, left_out = export(run_agent.source, "--recovered", "--include-baselines")
    assert [row["trial"] for row in rows] == faulted
    assert 0 < left_out["no_recovery"] == 12 - len(faulted) < 12


def test_tau1_split_is_found_by_task_text(export, tmp_path):
    texts = {"0": "You are Ada and want a refund.", "train-0": "Have the pending order cancelled."}
    known = [files.build_tau1_task(id=task_id, instruction=text) for task_id, text in texts.items()]
    dataset = files.write_shop_dataset(tmp_path, "tau1", known)
    files.save_json(dataset / "split_tasks.json", {"test": ["0"], "train": ["train-0"]})

    def exported(instruction):
        turns = [*files.build_tau1_call(), files.build_agent_message("Done."), files.build_user_message(STOP)]
        episode = files.build_tau1_episode(turns, task=files.build_tau1_task(instruction=instruction))
        return export(files.save_json(tmp_path / "in.json", [episode]), "--dataset", dataset)

    assert exported(texts["0"]) == ([], {"test_split": 1})
    assert exported("Something else.") == ([], {"unknown_split": 1})
    [row], _ = exported("Have the pending order cancelled today.")
    assert [item["role"] for item in row["messages"]] == ["system", "user", "assistant", "tool", "assistant"]


def test_tau2_file_gives_its_own_policy_and_the_datasets_tools(export, tmp_path):
    tasks = [files.build_tau2_task("0"), files.build_tau2_task("1")]
    dataset = files.write_shop_dataset(tmp_path, "tau2", tasks)
    files.save_json(dataset / "split_tasks.json", {"train": ["0"], "test": ["1"]})
    run_agent = [files.build_simulation(files.build_tau2_call(), task_id=task_id) for task_id in "01"]
    [row], left_out = export(
        files.save_json(tmp_path / "in.json", files.build_tau2_results(run_agent, tasks)), "-d", dataset
    )
    assert left_out == {"test_split": 1}
    assert files.POLICY in row["messages"][0]["content"]
    assert CANCEL[0] in [tool["function"]["name"] for tool in row["tools"]]


def test_command_reports_excluded_episodes(run, tmp_path):
    source, path = run([*WORK[:3], "It is 20.4."], task_ids=["cancel", "held-out"]), tmp_path / "out.jsonl"
    assert (
        "Excluded 1 that are in the test split"
        in run_cli("export", source, "--format=sft", "-o", path).stdout
    )
    assert "sft only" in run_cli("export", source, "--format=csv", "--recovered", "-o", path, status=2).stderr


def test_export_loads_in_datasets_and_renders_through_a_chat_template(run, export, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from transformers import PreTrainedTokenizerFast

    # One name with two types, no arguments at all, and broken ones: what Arrow cannot put in one struct.
    odd = build_tool_calls(
        build_address_call(),
        (LOOK_UP[0], {"order_id": [7]}),
        ("list_all_product_types", {}),
        (LOOK_UP[0], "{"),
    )
    rows, _ = export(run([odd, *WORK[1:]], task_ids=["move"], num_trials=3))
    loaded = datasets.Dataset.from_json(str(tmp_path / "out.jsonl"), cache_dir=str(tmp_path), chunksize=1000)
    assert list(loaded) == rows
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(WordLevel({"?": 0}, "?")))
    row = loaded[2]
    text = tokenizer.apply_chat_template(
        row["messages"], row["tools"], chat_template=TEMPLATE, tokenize=False
    )
    assert f"[call]{json.dumps({'name': CANCEL[0], 'arguments': CANCEL[1]})}" in text
    assert all(json.dumps(tool, ensure_ascii=False) in text for tool in rows[2]["tools"])
    assert text.rstrip().endswith("[assistant]It is done.")
