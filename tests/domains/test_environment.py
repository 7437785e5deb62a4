import pytest

from support.small_shop import (
    AWAY,
    apply_calls,
    build_address_call,
    build_cancel_call,
    build_item_change_call,
    build_payment_call,
    build_return_call,
    create_shop_environment,
    read_order,
)
from taugrid_domains.kit.diff import Difference
from taugrid_domains.kit.inputs import BadInput


def build_initial_state(tool, arguments):
    return {"initialization_actions": [{"env_type": "assistant", "func_name": tool, "arguments": arguments}]}


def test_episodes_are_isolated_from_each_others_writes():
    environment = create_shop_environment()
    first, second = apply_calls(environment), apply_calls(environment)
    first.call_tool("agent", *build_cancel_call())
    assert not second.call_tool("agent", *build_address_call()).error
    assert (read_order(first)["status"], read_order(second)["status"]) == ("cancelled", "pending")
    assert read_order(first)["address"] != read_order(second)["address"] == AWAY
    assert apply_calls(environment).compute_outcome().changes == {}
    assert read_order(apply_calls(create_shop_environment()))["status"] == "pending"


def test_outcome_has_no_differences_for_any_call_order_that_reaches_the_reference_state():
    environment = create_shop_environment(reference=[build_cancel_call(), build_return_call(["red", "blue"])])
    outcome = apply_calls(
        environment, build_return_call(["blue", "red"]), build_cancel_call()
    ).compute_outcome()
    assert outcome.differences == outcome.verified_differences == []
    assert outcome.changes == outcome.expected
    assert outcome.changes["orders"].keys() == {"#pending", "#delivered"}


def test_outcome_reports_a_wrong_end_state_by_field():
    outcome = apply_calls(
        create_shop_environment(reference=[build_cancel_call()]),
        build_cancel_call(reason="ordered by mistake"),
    ).compute_outcome()
    assert outcome.differences == [
        Difference("orders", "#pending", "cancel_reason", "no longer needed", "ordered by mistake")
    ]
    assert outcome.idle.differences == [Difference("orders", "#pending", "", None, None)]


def test_outcome_reports_an_unexpected_write():
    outcome = apply_calls(create_shop_environment(), build_address_call()).compute_outcome()
    assert [difference.field for difference in outcome.differences] == ["address.address1"]
    assert outcome.idle.differences == []


def test_reference_replay_skips_a_refused_action():
    environment = create_shop_environment(reference=[build_cancel_call("#processed"), build_address_call()])
    assert apply_calls(environment, build_address_call()).compute_outcome().differences == []


@pytest.mark.parametrize("edition", ["tau2", "fresh"])
def test_item_change_order_affects_only_the_official_tau2_score(edition):
    environment = create_shop_environment(
        edition, [build_item_change_call(["red", "blue"], ["green", "gold"])]
    )
    outcome = apply_calls(
        environment, build_item_change_call(["blue", "red"], ["gold", "green"])
    ).compute_outcome()
    assert bool(outcome.differences) == (edition == "tau2")
    assert outcome.verified_differences == []


def test_verified_score_fails_a_wrong_variant():
    environment = create_shop_environment("tau2", [build_item_change_call(["red"], ["green"])])
    assert (
        apply_calls(environment, build_item_change_call(["red"], ["gold"]))
        .compute_outcome()
        .verified_differences
    )


@pytest.mark.parametrize(
    "initial_state",
    [
        build_initial_state(*build_cancel_call()),
        {"initialization_data": {"agent_data": {"orders": {"#pending": {"status": "cancelled"}}}}},
        {
            "message_history": [
                {
                    "role": "assistant",
                    "tool_calls": [{"name": build_cancel_call()[0], "arguments": build_cancel_call()[1]}],
                }
            ]
        },
    ],
    ids=["actions", "data", "history"],
)
def test_task_setup_is_isolated_and_not_reported_as_a_change(initial_state):
    episode = apply_calls(create_shop_environment(initial_state=initial_state))
    assert read_order(episode)["status"] == "cancelled"
    assert (episode.compute_outcome().changes, episode.compute_outcome().differences) == ({}, [])
    assert read_order(apply_calls(create_shop_environment()))["status"] == "pending"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (build_payment_call("empty"), "set-up action modify_pending_order_payment fails .Insufficient"),
        (("cancel_pending_ordr", {}), 'Did you mean "cancel_pending_order"'),
    ],
)
def test_failing_setup_action_raises_bad_input(action, message):
    with pytest.raises(BadInput, match=message):
        create_shop_environment(initial_state=build_initial_state(*action))


def test_refused_assertion_evaluates_to_false():
    name_and_zip = {"first_name": "Ada", "last_name": "Okoro", "zip": "00000"}
    assertions = [
        {"env_type": "assistant", "func_name": "find_user_id_by_name_zip", "arguments": name_and_zip}
        | {"assert_value": False}
    ]
    assert apply_calls(
        create_shop_environment(evaluation_criteria={"env_assertions": assertions})
    ).compute_outcome().assertions == [False]


def test_user_cannot_call_agent_tools():
    episode = apply_calls(create_shop_environment())
    assert episode.call_tool("user", *build_cancel_call()).error
    assert episode.compute_outcome().changes == {}
