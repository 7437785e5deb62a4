"""The act, react, few-shot, ground-truth and solo agents."""

import json

import pytest

from support.models import build_tool_calls
from support.reference import load_official_dataset, needs_shared
from support.todo_dataset import (
    CREATE,
    EDITIONS,
    FINISH,
    POLICY,
    READ,
    STOP,
    build_task,
    format_text_action,
    format_text_response,
    get_tool_results,
    get_turns,
    write_todo_dataset,
)
from taugrid import BadInput
from taugrid.runner.plan import build_run_plan
from taugrid.runner.settings import parse_settings


def build_plan(dataset, **settings):
    return build_run_plan(parse_settings({"dataset": dataset, **settings}))


def get_system_prompts(models):
    return [request["messages"][0]["content"] for request in models.requests["agent"]]


@pytest.mark.parametrize("edition", EDITIONS)
@pytest.mark.parametrize(("agent", "thought"), [("act", ""), ("react", "Thought:\nA hunch.\n")])
def test_text_agent_calls_tools_and_sends_messages(run_evaluation, models, tmp_path, edition, agent, thought):
    written = [thought + format_text_action(*CREATE), thought + format_text_response("It is there.")]
    roles = models.configure_role("agent", written) | models.configure_role("user", ["Hello.", STOP])
    episode = run_evaluation(write_todo_dataset(tmp_path, edition), agent=agent, **roles).episodes[0]

    assert episode.reward == 1
    called, message_turn = get_turns(episode)
    assert [called.raw, message_turn.raw] == written
    assert (called.text, message_turn.text, message_turn.reasoning) == (
        None,
        "It is there.",
        "A hunch." if thought else None,
    )
    assert [result.tool for result in get_tool_results(episode)] == ["create_task"]
    last = models.requests["agent"][-1]
    assert not {"tools", "tool_choice"} & last.keys()
    assert POLICY in last["messages"][0]["content"]
    assert '"name": "create_task"' in last["messages"][0]["content"]
    assert last["messages"][-2:] == [
        {"role": "assistant", "content": written[0]},
        {"role": "user", "content": f"Tool result: {get_tool_results(episode)[0].content}"},
    ]
    assert "hunch" not in str(models.requests["user"])


def test_thought_with_no_action_is_an_error_that_only_the_agent_sees(run_evaluation, models, tmp_path):
    roles = models.configure_role("agent", ["Thought: a hunch.\nHello!"]) | models.configure_role(
        "user", ["Hello."]
    )
    episode = run_evaluation(write_todo_dataset(tmp_path), agent="react", max_errors=2, **roles).episodes[0]
    assert (episode.ending, len(models.requests["user"])) == ("too_many_errors", 1)
    assert '"Action:"' in models.requests["agent"][1]["messages"][-1]["content"]


def test_fact_in_a_thought_is_not_communicated(run_evaluation, models, tmp_path):
    dataset = write_todo_dataset(tmp_path, "tau2", [build_task(facts=["4711"])])
    written = [
        f"Thought: 4711\n{item}" for item in (format_text_action(*CREATE), format_text_response("Done."))
    ]
    episode = run_evaluation(
        dataset, agent="react", user="scripted", **models.configure_role("agent", written)
    ).episodes[0]
    assert [(check.component, check.met) for check in episode.checks if check.scoring] == [
        ("DB", True),
        ("COMMUNICATE", False),
    ]


@pytest.fixture
def examples(tmp_path):
    path = tmp_path / "examples.jsonl"
    path.write_text("".join(json.dumps({"messages_display": f"chat-{n}"}) + "\n" for n in range(30)))
    return path


def test_few_shot_draws_depend_on_seed_task_and_trial_alone(run_evaluation, models, tmp_path, examples):
    dataset = write_todo_dataset(tmp_path, tasks=[build_task("0"), build_task("1")])

    def prompts(**settings):
        models.requests.clear()
        settings |= models.configure_role("agent", ["Goodbye."])
        run_evaluation(
            dataset,
            agent="few-shot",
            user="scripted",
            few_shot_displays_path=examples,
            num_trials=2,
            **settings,
        )
        return set(get_system_prompts(models))

    drawn = prompts(max_concurrency=1)
    assert [prompt.count("chat-") for prompt in drawn] == [5] * 4
    assert prompts(max_concurrency=4) == drawn
    assert prompts(seed=1).isdisjoint(drawn)


def test_few_shot_reads_the_datasets_examples_and_is_not_resumed_with_others(
    run_evaluation, models, tmp_path
):
    dataset = write_todo_dataset(tmp_path)
    settings = {"agent": "few-shot", "user": "scripted", "save_to": tmp_path / "run"}
    settings |= models.configure_role("agent", ["Goodbye."])
    (dataset / "few_shot.jsonl").write_text('{"messages_display": "the only {policy} one"}')
    run_evaluation(dataset, **settings)
    assert "the only {policy} one" in get_system_prompts(models)[0]
    (dataset / "few_shot.jsonl").write_text('{"messages_display": "another"}')
    with pytest.raises(BadInput, match="examples: the content has changed"):
        run_evaluation(dataset, **settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [("\n", "has no examples"), ('{"messages_display": "a"}\n[1]', "line 2 is not"), ("{", "line 1 is not")],
)
def test_bad_examples_file_is_rejected(tmp_path, examples, content, message):
    examples.write_text(content)
    with pytest.raises(BadInput, match=message):
        build_plan(write_todo_dataset(tmp_path), agent="few-shot", few_shot_displays_path=examples)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "few-shot"}, "has no few_shot.jsonl.*--few-shot-displays-path"),
        ({"few_shot_displays_path": "examples.jsonl"}, "uses no examples"),
        ({"agent": "retry", "context_budget": 500}, "keeps its whole history"),
        ({"agent": "raect"}, 'Did you mean "react"'),
        ({"agent": "enhaced"}, 'Did you mean "enhanced"'),
        ({"agent": "retyr+react"}, 'Did you mean "retry"'),
        ({"agent": "solo", "user": "llm"}, "works with no user"),
        ({"user": "human", "max_concurrency": 2}, "one episode at a time"),
    ],
)
def test_incompatible_settings_are_rejected_before_the_run(tmp_path, settings, message):
    with pytest.raises(BadInput, match=message):
        build_plan(write_todo_dataset(tmp_path), **settings)


def test_ground_truth_prompt_has_the_steps_and_the_run_is_labelled(run_evaluation, models, tmp_path):
    dataset = write_todo_dataset(tmp_path, tasks=[build_task("0", [READ, CREATE]), build_task("idle", [])])
    run = run_evaluation(
        dataset, agent="llm_agent_gt", user="scripted", **models.configure_role("agent", ["Goodbye."])
    )
    assert (run.info.agent, list(run.tasks)) == ("ground-truth", ["0"])
    assert "sees the answer" in run.info.labels
    assert (
        "1. Call get_users()\n2. Call create_task(user_id=ada, title=Repot)" in get_system_prompts(models)[0]
    )


def test_solo_works_from_the_ticket_and_done_discards_the_calls_beside_it(run_evaluation, models, tmp_path):
    script = [build_tool_calls(CREATE), build_tool_calls(FINISH, ("done", {}))]
    run = run_evaluation(
        write_todo_dataset(tmp_path),
        agent="llm_agent_solo",
        user="dummy_user",
        **models.configure_role("agent", script),
    )
    assert (run.episodes[0].ending, run.episodes[0].reward, run.info.user) == ("agent_stop", 1, None)
    first = models.requests["agent"][0]
    assert first["tool_choice"] == "required"
    assert {"create_task", "check_notifications", "done"} <= {
        tool["function"]["name"] for tool in first["tools"]
    }
    assert "Ada wants a task called Repot." in get_system_prompts(models)[0]
    assert "secret" not in str(first)


SOLO = {"agent": "solo", "agent_llm": "openai/unused"}


def test_solo_gets_only_tasks_that_it_can_pass(tmp_path):
    in_progress = {"message_history": [{"role": "user", "content": "Hi."}]}
    tasks = [
        build_task("0"),
        build_task("fact", facts=["7"]),
        build_task("bare", ticket=None),
        build_task("mid", initial_state=in_progress),
    ]
    assert list(build_plan(write_todo_dataset(tmp_path, "fresh", tasks), **SOLO).tasks) == ["0"]
    assert list(build_plan(write_todo_dataset(tmp_path, "tau2", tasks), **SOLO).tasks) == ["0", "fact"]
    with pytest.raises(BadInput, match="only tasks that have a ticket"):
        build_plan(write_todo_dataset(tmp_path, "fresh", tasks), **SOLO, task_ids=["bare"])


@needs_shared
@pytest.mark.parametrize(("name", "supported"), [("tau2-mock", 7), ("tau2-telecom", 114)])
def test_solo_gets_the_tasks_that_tau2_gives_it(name, supported):
    assert len(build_plan(load_official_dataset(name).origin, **SOLO).tasks) == supported
