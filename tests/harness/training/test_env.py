import asyncio
import json
import math
import warnings

import gymnasium
import httpx
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from support.models import build_error_response, build_tool_calls
from support.servers import TOKEN
from support.shop_runs import CANCEL, LOOK_UP, STOP, build_shop_task
from support.small_shop import build_address_call
from taugrid import AsyncEnv, BadInput, Outage, ToolCall, Turn
from taugrid.tool_client.client import RemoteEpisode

CANCELLING = {"task_id": "cancel"}
AS_JSON = json.dumps({"name": CANCEL[0], "arguments": CANCEL[1]})


def finish_episode(env, *actions, options=CANCELLING, seed=0):
    env.reset(seed=seed, options=options)
    for action in actions[:-1]:
        assert env.step(action)[1:4] == (0.0, False, False)
    return env.step(actions[-1])


@pytest.mark.parametrize(
    "overrides", [{}, {"side": "user", "user": None, "agent": "oracle"}, {"faults": "flaky"}]
)
def test_env_passes_the_gymnasium_checker_without_a_warning(make, overrides):
    env = make(**overrides)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)


@pytest.mark.parametrize("agent", ["tool-calling", "retry"])
def test_env_has_the_same_requests_and_scores_as_a_run(make, run_evaluation, models, shop, agent):
    actions = [build_tool_calls(LOOK_UP), "Cancel it?", build_tool_calls(CANCEL), "It is done."]
    user = models.configure_role("user", lambda body: ["Help.", "Yes.", STOP][len(body["messages"]) // 2 - 1])
    faults = {"rules": [{"kind": "unavailable", "tools": "reads", "limit": 1}]}
    shared = {"agent": agent, "faults": faults, "time_scale": 0, **user}
    [run_episode] = run_evaluation(
        shop, task_ids=["cancel"], seed=5, **models.configure_role("agent", actions), **shared
    ).episodes
    users_requests = models.requests.pop("user")

    env = make(user="llm", **shared)
    observation, info = env.reset(seed=5, options=CANCELLING)
    assert (observation, info["policy"]) == ("Help.", "Be kind.\nBe quick.\n")
    for action, request in zip(actions, models.requests["agent"], strict=True):
        assert (info["messages"], info["tools"]) == (request["messages"], request["tools"])
        observation, reward, terminated, truncated, info = env.step(action)
    assert (observation, reward, terminated, truncated) == (STOP, 1.0, True, False)
    assert [message["content"] for message in info["messages"][-2:]] == ["It is done.", STOP]
    assert (env.episode.checks, env.episode.ledger) == (run_episode.checks, run_episode.ledger)
    assert models.requests["user"] == users_requests


@pytest.mark.parametrize(
    "action",
    [
        build_tool_calls(CANCEL),
        {"tool_calls": [{"function": {"name": CANCEL[0], "arguments": CANCEL[1]}}]},
        json.loads(AS_JSON),
        Turn(calls=[ToolCall(*CANCEL)]),
        AS_JSON,
        f"<think>Not <tool_call>yet</tool_call></think>\n<tool_call>\n{AS_JSON}\n</tool_call>",
        "cancel_pending_order(order_id='#pending', reason='no longer needed')",
    ],
)
def test_each_form_of_a_call_is_made(make, action):
    assert finish_episode(make(), action, "Done.")[1] == 1.0


def test_react_reads_the_text_itself(make):
    env = make(agent="react")
    assert env.reset(options=CANCELLING)[1]["tools"] == []
    assert env.step(f"Thought:\nGo.\nAction:\n{AS_JSON}")[0].startswith("Tool result: ")
    assert env.step("Done.")[1] == 1.0


@pytest.mark.parametrize(
    "action",
    [
        '<tool_call>{"name": "x", ',
        "get_order_details(#pending)",
        build_tool_calls(("nope", {})),
        build_tool_calls((CANCEL[0], "{")),
    ],
)
def test_models_broken_call_is_a_tool_error(make, action):
    observation, reward, terminated, _, info = finish_episode(make(max_errors=1), action)
    assert observation.startswith("Error")
    assert (reward, terminated, info["ending"]) == (0.0, True, "too_many_errors")


def test_any_text_is_an_action(make):
    env = make()
    pieces = st.sampled_from(
        ["<tool_call>", "</tool_call>", "<think>", "</think>", AS_JSON, "calculate(", ")", "\ud800"]
    )

    @given(st.lists(pieces | st.text(max_size=5), max_size=5).map("".join))
    @hypothesis_settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
    def check(text):
        observation, reward, *_ = finish_episode(env, text)
        assert observation in env.observation_space
        assert reward == 0

    check()


@pytest.mark.parametrize(
    "action",
    [
        *(None, 7, {"text": "Hi"}, {"tool_calls": [{}]}, {"content": object()}, {"content": {"text": "Hi"}}),
        {"content": [{"type": "text", "text": "Done."}, {"type": "tool_use", "name": CANCEL[0]}]},
        {"role": "assistant", "function_call": {"name": CANCEL[0], "arguments": "{}"}},
    ],
)
def test_invalid_action_raises_and_leaves_the_episode_intact(make, action):
    env = make()
    env.reset(options=CANCELLING)
    with pytest.raises(BadInput, match="Give a string"):
        env.step(action)
    env.step(build_tool_calls(CANCEL))
    assert env.step("Done.")[1] == 1.0


@pytest.mark.parametrize(
    ("overrides", "action", "ending", "truncated"),
    [
        ({}, "Goodbye.", "user_stop", False),
        ({}, "", "empty_reply", False),
        ({}, {"content": "So", "finish_reason": "length"}, "cut_off", False),
        ({}, Turn("So", cut_off=True), "cut_off", False),
        ({"max_steps": 3}, build_tool_calls(LOOK_UP), "max_steps", True),
        (
            {"max_faults": 1, "faults": {"rules": [{"kind": "unavailable"}]}},
            build_tool_calls(CANCEL),
            "too_many_faults",
            True,
        ),
    ],
)
def test_only_a_limit_truncates(make, overrides, action, ending, truncated):
    env = make(**overrides)
    *outcome, info = finish_episode(env, action)[1:]
    assert (*outcome, info["ending"]) == (0.0, not truncated, truncated, ending)
    with pytest.raises(ResetNeeded):
        env.step("Hello?")


def test_partial_reward_grows_with_the_work_done(make):
    partial, binary, writes = (
        make(reward="partial"),
        make(),
        [build_tool_calls(build_address_call()), build_tool_calls(CANCEL)],
    )
    rewards = [
        [finish_episode(env, *writes[:count], "Done.", options={"task_id": "move"})[1] for count in range(3)]
        for env in (partial, binary)
    ]
    assert rewards[0][0] == 0 < rewards[0][1] < rewards[0][2] == 1
    assert rewards[1] == [0, 0, 1]


async def return_quarter_reward(episode, task):
    return episode.reward / 4


def test_reward_function_runs_where_step_was_called(make):
    env = make(reward=lambda *scored: asyncio.run(return_quarter_reward(*scored)))
    assert finish_episode(env, build_tool_calls(CANCEL), "Done.")[1] == 0.25
    for reward, refusal_text in (
        (return_quarter_reward, "use AsyncEnv"),
        (lambda *_: None, "must return a number"),
    ):
        with pytest.raises(BadInput, match=refusal_text):
            finish_episode(make(reward=reward), "Done.")


async def test_reward_function_may_be_awaited(settings):
    async with AsyncEnv(reward=return_quarter_reward, **settings) as env:
        await env.reset(options=CANCELLING)
        assert [(await env.step(action))[1] for action in (build_tool_calls(CANCEL), "Done.")] == [0, 0.25]


def test_outage_is_never_a_reward(make, models):
    user = {"user": "llm", "max_retries": 0}
    user |= models.configure_role(
        "user", lambda body: "Help." if len(body["messages"]) == 2 else build_error_response(503, "down")
    )
    with pytest.raises(Outage, match="the user model"):
        finish_episode(make(**user), "Yes?")
    _, reward, terminated, truncated, info = finish_episode(make(on_outage="truncate", **user), "Yes?")
    assert math.isnan(reward)
    assert (terminated, truncated, info["scored"]) == (False, True, False)
    with pytest.raises(Outage, match="the user model"):
        make(**user | models.configure_role("user", [build_error_response(503, "down")])).reset()


def test_judge_outage_is_an_outage(make, models):
    judged = build_shop_task(CANCEL, id="cancel", nl_assertions=["Polite."], reward_basis=["NL_ASSERTION"])
    env = make(
        tasks=[judged], max_retries=0, **models.configure_role("judge", [build_error_response(503, "down")])
    )
    with pytest.raises(Outage, match="the judge"):
        finish_episode(env, "Goodbye.")


def test_episode_that_is_over_before_the_first_turn_ends_at_the_first_step(make, models):
    env = make(user="llm", **models.configure_role("user", [STOP]))
    assert finish_episode(env, build_tool_calls(CANCEL))[1:4] == (0.0, True, False)
    assert env.episode.ledger == []


def test_user_is_shown_its_scenario_and_none_of_the_agents_calls(make, models):
    env = make(
        side="user",
        user=None,
        **models.configure_role("agent", [build_tool_calls(CANCEL), "It is cancelled."]),
    )
    greeting, info = env.reset(options=CANCELLING)
    assert greeting == info["messages"][1]["content"]
    assert "You want help." in info["messages"][0]["content"]
    observation, *_, info = env.step("Cancel it.")
    assert observation == "It is cancelled."
    assert CANCEL[0] not in json.dumps(info["messages"])
    assert env.step(STOP)[1:4] == (1.0, True, False)
    assert finish_episode(env, " ")[4]["ending"] == "user_error"


def test_learning_user_is_not_its_own_judge(make, caplog):
    judged = build_shop_task(
        CANCEL, id="cancel", nl_assertions=["Polite."], reward_basis=["DB", "NL_ASSERTION"]
    )
    env = make(side="user", user=None, agent="oracle", tasks=[judged])
    assert finish_episode(env, "Cancel it.", STOP)[1] == 1.0
    assert env.episode.unjudged
    assert "judge_llm" in caplog.text


def test_seed_decides_the_task_and_the_faults(make):
    def run_episode(env, **reset):
        info = env.reset(**reset)[1]
        return (
            info["task_id"],
            info["seed"],
            tuple(env.step(build_tool_calls(LOOK_UP))[0][:5] for _ in range(6)),
        )

    env = make(faults={"rules": [{"kind": "unavailable", "rate": 0.5}]})
    episodes = [run_episode(env, seed=seed) for seed in range(8)]
    assert {task_id for task_id, _, _ in episodes} == {"cancel", "move"}
    assert len({faults for task_id, _, faults in episodes if task_id == "cancel"}) > 1
    assert run_episode(env, seed=3) == episodes[3]
    task_id, seed, _ = following = run_episode(env)
    assert run_episode(env, seed=seed, options={"task_id": task_id}) == following
    assert make(seed=3).reset()[1]["seed"] == 3


def test_test_split_must_be_asked_for(make):
    with pytest.raises(BadInput, match="task_split_name"):
        make().reset(options={"task_id": "held-out"})
    assert make(task_split_name="test").task_ids == ("held-out",)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"side": "judge"}, "no side"),
        ({"reward": "partal"}, 'Did you mean "partial"'),
        ({"on_outage": "zero"}, '"raise" or "truncate"'),
        ({"agent_llm": "hosted_vllm/mine"}, "your actions replace the agent's model"),
        ({"agent": "oracle"}, "uses no model"),
        ({"side": "user", "agent": "oracle"}, "uses no model"),
        ({"save_to": "runs/x"}, "stores nothing"),
        ({"fault": "flaky"}, 'Did you mean "faults"'),
    ],
)
def test_bad_settings_are_rejected_at_once(make, overrides, message):
    with pytest.raises(BadInput, match=message):
        make(**overrides)


def test_reset_and_close_remove_the_episode_from_the_server(make, settings, monkeypatch):
    paths, construct = [], RemoteEpisode.__init__

    def record_episode(self, server, opened, *rest):
        paths.append(f"{settings['server']}/episodes/{opened['id']}/calls")
        construct(self, server, opened, *rest)

    def get_statuses():
        return [httpx.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code for path in paths]

    monkeypatch.setattr(RemoteEpisode, "__init__", record_episode)
    env = make()
    env.reset(options=CANCELLING)
    env.step(build_tool_calls(CANCEL))
    env.reset(options=CANCELLING)
    assert get_statuses() == [404, 200]
    assert '"status": "pending"' in env.step(build_tool_calls(LOOK_UP))[0]
    env.close()
    assert get_statuses() == [404, 404]


def test_new_environment_reads_a_file_that_was_edited(make, tmp_path):
    (policy := tmp_path / "policy.md").write_text("Be brief.")
    first = make(policy=policy)
    policy.write_text("Be thorough.")
    assert [env.reset()[1]["policy"] for env in (first, make(policy=policy))] == ["Be brief.", "Be thorough."]


def test_editing_the_info_changes_nothing_else(make):
    env = make()
    info = env.reset(seed=0)[1]
    before = json.dumps(info)
    info["tools"][0]["function"].clear()
    info["messages"][0].clear()
    assert json.dumps(env.reset(seed=0)[1]) == before


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.parametrize(("mode", "overrides"), [("sync", {}), ("async", {"shared_memory": False})])
def test_vector_environments(settings, mode, overrides):
    envs = gymnasium.make_vec(
        "taugrid.training:taugrid/Agent-v0", 2, mode, overrides, task_ids=["cancel"], **settings
    )
    try:
        envs.reset(seed=0)
        envs.step((build_tool_calls(CANCEL), build_tool_calls(LOOK_UP)))
        _, rewards, terminated, _, infos = envs.step(("Done.", "Done."))
        assert (rewards.tolist(), terminated.tolist()) == ([1.0, 0.0], [True, True])
        assert infos["success"].tolist() == [True, False]
        assert envs.step(("", ""))[4]["messages"][0][-1]["role"] == "user"
    finally:
        envs.close()
