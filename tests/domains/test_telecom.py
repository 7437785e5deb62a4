import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.executors import assert_handles_any_arguments, create_executor, create_local_episode
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.telecom import DOMAIN, network

PHONE_NUMBER = "555-010-0002"
LINE = {"customer_id": "C1", "line_id": "L1"}
DB = {
    "plans": [
        {
            "plan_id": "P1",
            "name": "Small",
            "data_limit_gb": 5,
            "price_per_month": 30,
            "data_refueling_price_per_gb": 0.1,
        }
    ],
    "lines": [{"line_id": "L1", "phone_number": PHONE_NUMBER, "status": "Active", "plan_id": "P1"}],
    "customers": [
        {
            "customer_id": "C1",
            "full_name": "Ada Okoro",
            "date_of_birth": "1990-01-02",
            "email": "ada@example.com",
            "phone_number": "555-010-0001",
            "address": {"street": "1 Elm Row", "city": "Salem", "state": "OR", "zip_code": "97301"},
            "line_ids": ["L1"],
            "bill_ids": ["B1"],
            "created_at": "2024-03-04T05:06:07",
        }
    ],
    "bills": [
        {
            "bill_id": "B1",
            "customer_id": "C1",
            "period_start": "2024-12-01",
            "period_end": "2024-12-31",
            "issue_date": "2024-12-01",
            "total_due": 30,
            "due_date": "2024-12-15",
            "status": "Paid",
        }
    ],
}
EXECUTORS = {edition: create_executor(DOMAIN, DB, edition) for edition in ("tau2", "fresh")}


def build_user_call(name, /, **arguments):
    return "user", name, arguments


def build_agent_call(name, /, **arguments):
    return "agent", name, arguments


CONNECTED = build_user_call("assert_service_status", expected_status="connected")
DATA_WORKS = build_user_call("assert_mobile_data_status", expected_status=True)
DATA_IS_FAST = build_user_call("assert_internet_speed", expected_speed=200, expected_desc="excellent")
MMS_WORKS = build_user_call("assert_can_send_mms", expected_status=True)
OVERDUE = build_agent_call("suspend_line_for_overdue_bill", **LINE, new_bill_id="B2", contract_ended=False)
PAYMENT_CALLS = [
    build_agent_call("send_payment_request", customer_id="C1", bill_id="B2"),
    build_user_call("make_payment"),
]


def start_episode(edition, *setup_calls, **task):
    identify_call = build_user_call("set_user_info", name="Ada Okoro", phone_number=PHONE_NUMBER)
    return create_local_episode(EXECUTORS[edition], set_up=[identify_call, *setup_calls], **task)


@pytest.mark.parametrize("edition", EXECUTORS)
@pytest.mark.parametrize(
    ("fault", "repair", "assertion"),
    [
        (build_user_call("turn_airplane_mode_on"), [build_user_call("toggle_airplane_mode")], CONNECTED),
        (build_user_call("unseat_sim_card"), [build_user_call("reseat_sim_card")], CONNECTED),
        (
            build_user_call("break_apn_settings"),
            [build_user_call("reset_apn_settings"), build_user_call("reboot_device")],
            CONNECTED,
        ),
        (build_user_call("turn_data_off"), [build_user_call("toggle_data")], DATA_WORKS),
        (
            build_user_call("set_user_location", abroad=True),
            [build_user_call("toggle_roaming"), build_agent_call("enable_roaming", **LINE)],
            DATA_WORKS,
        ),
        (
            build_agent_call("set_data_usage", **LINE, data_used_gb=5),
            [build_agent_call("refuel_data", **LINE, gb_amount=1)],
            DATA_WORKS,
        ),
        (
            build_user_call("turn_data_saver_mode_on"),
            [build_user_call("toggle_data_saver_mode")],
            DATA_IS_FAST,
        ),
        (build_user_call("break_vpn"), [build_user_call("disconnect_vpn")], DATA_IS_FAST),
        (
            build_user_call("set_network_mode_preference", mode="2g_only"),
            [build_user_call("set_network_mode_preference", mode="3g_only")],
            MMS_WORKS,
        ),
        (
            build_user_call("break_apn_mms_setting"),
            [build_user_call("set_apn_settings", apn_settings={})],
            MMS_WORKS,
        ),
        (
            build_user_call("set_wifi_calling", enabled=True, mms_over_wifi=True),
            [build_user_call("toggle_wifi_calling")],
            MMS_WORKS,
        ),
        (
            build_user_call("remove_app_permission", app_name="messaging", permission="sms"),
            [build_user_call("grant_app_permission", app_name="messaging", permission="SMS")],
            MMS_WORKS,
        ),
        (OVERDUE, PAYMENT_CALLS, build_agent_call("assert_no_overdue_bill", overdue_bill_id="B2")),
        (OVERDUE, [build_agent_call("resume_line", **LINE), build_user_call("reboot_device")], CONNECTED),
    ],
)
def test_phone_fault_persists_until_the_last_repair_step(edition, fault, repair, assertion):
    episode = start_episode(
        edition, fault, build_user_call("simulate_network_search"), assertions=[assertion]
    )
    for call in repair:
        assert episode.compute_outcome().assertions == [False]
        assert not episode.call_tool(*call).error
    assert episode.compute_outcome().assertions == [True]


def test_reseating_does_not_unlock_a_sim():
    episode = start_episode("fresh", build_user_call("lock_sim_card", mode="puk"))
    assert episode.call_tool(*build_user_call("reseat_sim_card")).content == (
        "SIM card re-seated successfully.\nStatus Bar: 📵 No Signal | 📵 Data Disabled | 🔋 80%"
    )
    assert "PUK" in episode.call_tool(*build_user_call("check_sim_status")).content


def test_phone_falls_back_to_4g_without_5g_coverage():
    episode = start_episode("tau2", data={"user_data": {"surroundings": {"signal_strength": {"5G": "none"}}}})
    assert "Good | 4G" in episode.call_tool(*build_user_call("reboot_device")).content
    assert "44.00 Mbps (Good)" in episode.call_tool(*build_user_call("run_speed_test")).content


def test_payment_request_reaches_the_phone_and_is_cleared_after_payment():
    episode = start_episode("tau2", OVERDUE, actions=PAYMENT_CALLS)
    episode.call_tool(*PAYMENT_CALLS[0])
    assert "bill B2 of 30.0 USD" in episode.call_tool(*build_user_call("check_payment_request")).content
    episode.call_tool(*PAYMENT_CALLS[1])
    assert (
        episode.call_tool(*build_user_call("check_payment_request")).content
        == "No payment request has been made."
    )
    outcome = episode.compute_outcome()
    assert [(difference.expected, difference.actual) for difference in outcome.differences] == [
        ("Awaiting Payment", "Paid")
    ]
    assert outcome.verified_differences == []


def test_draft_bill_has_a_deterministic_id_and_accumulates_charges():
    refuel = build_agent_call("refuel_data", **LINE, gb_amount=1)
    episode = start_episode("fresh", actions=[refuel] * 3)
    for _ in range(3):
        episode.call_tool(*refuel)
    outcome = episode.compute_outcome()
    [bill] = outcome.changes["bills"].values()
    assert (bill["period_start"], bill["period_end"], bill["total_due"]) == ("2025-03-01", "2025-03-31", 0.3)
    assert outcome.differences == []


def test_refuel_number_format_affects_only_the_official_tau2_score():
    episode = start_episode("tau2", actions=[build_agent_call("refuel_data", **LINE, gb_amount=2.0)])
    episode.call_tool(*build_agent_call("refuel_data", **LINE, gb_amount=2))
    outcome = episode.compute_outcome()
    assert [difference.actual for difference in outcome.differences] == ["Data refueling: 2 GB at $0.1/GB"]
    assert outcome.verified_differences == []


def test_customer_lookup_by_contact_number_line_number_and_name():
    episode = start_episode("tau2")
    customer_json = episode.call_tool(*build_agent_call("get_customer_by_id", customer_id="C1")).content
    assert json.loads(customer_json)["created_at"] == "2024-03-04 05:06:07"
    for number in ("555-010-0001", PHONE_NUMBER):
        assert (
            episode.call_tool(*build_agent_call("get_customer_by_phone", phone_number=number)).content
            == customer_json
        )
    name_lookup = build_agent_call("get_customer_by_name", full_name="ADA okoro", dob="1990-01-02")
    assert episode.call_tool(*name_lookup).content == f"[{customer_json}]"


@pytest.mark.parametrize(
    "call",
    [
        build_agent_call("send_payment_request", customer_id="C1", bill_id="B1"),
        build_agent_call("get_bills_for_customer", customer_id="C1", limit=-1),
        build_user_call("make_payment"),
        build_user_call("toggle_wifi"),
        build_user_call("set_network_mode_preference", mode="6g"),
        build_user_call("check_app_status", app_name="chess"),
        build_user_call("grant_app_permission", app_name="browser", permission="camera"),
    ],
)
def test_fresh_returns_an_error_where_tau2_returns_a_normal_result(call):
    errors = [
        start_episode(edition, build_user_call("turn_airplane_mode_on")).call_tool(*call).error
        for edition in EXECUTORS
    ]
    assert errors == [False, True]


@pytest.mark.parametrize(
    ("calls", "tau2_text", "fresh_text"),
    [
        ([build_agent_call("get_data_usage", **LINE)], '"data_limit_gb": "5.0"', '"data_limit_gb": 5.0'),
        ([build_agent_call("refuel_data", **LINE, gb_amount=3)], '"0.30000000000000004"}', '"charge": 0.3}'),
        ([build_user_call("check_vpn_status")], "<PerformanceLevel.POOR: 'poor'>}", "performance poor."),
        (
            [
                build_user_call("disconnect_vpn"),
                build_user_call("connect_vpn"),
                build_user_call("run_speed_test"),
            ],
            "(Fair)",
            "(Excellent)",
        ),
        (
            [
                build_user_call("set_apn_settings", apn_settings={"mmsc_url": ""}),
                build_user_call("can_send_mms"),
            ],
            "can send",
            "cannot send",
        ),
    ],
)
def test_tool_replies_depend_on_the_edition(calls, tau2_text, fresh_text):
    for edition, expected in (("tau2", tau2_text), ("fresh", fresh_text)):
        episode = start_episode(edition, build_user_call("break_vpn"))
        replies = [episode.call_tool(*call).content for call in calls]
        assert expected in replies[-1]


def test_broken_vpn_does_not_leak_into_another_episode():
    start_episode("tau2", build_user_call("break_vpn"))
    episode = start_episode("tau2", build_user_call("connect_vpn"))
    assert "excellent" in episode.call_tool(*build_user_call("check_vpn_status")).content


def test_setup_action_is_not_callable_as_a_tool():
    assert start_episode("tau2").call_tool(*build_user_call("turn_data_off")).error


def test_unknown_phone_number_in_initial_data_raises_bad_input():
    with pytest.raises(BadInput, match="Line with phone number 555 not found"):
        create_local_episode(EXECUTORS["tau2"], data={"user_data": {"surroundings": {"phone_number": "555"}}})


@pytest.mark.parametrize("lines", [DB["lines"] * 2, [{"phone_number": PHONE_NUMBER}], "L1"])
def test_records_without_unique_ids_raise_bad_input(lines):
    with pytest.raises(BadInput, match="each with a unique line_id"):
        create_executor(DOMAIN, DB | {"lines": lines}, "fresh")


@pytest.mark.parametrize(
    ("side", "tool"), [(side, tool) for side in ("agent", "user") for tool in DOMAIN.get_toolkit(side).tools]
)
@settings(max_examples=30)
@given(edition=st.sampled_from(list(EXECUTORS)), data=st.data())
def test_tool_handles_arbitrary_arguments(side, tool, edition, data):
    known_values = {
        "customer_id": ["C1", "C9"],
        "line_id": ["L1", "L9"],
        "bill_id": ["B2", "B1", "B9"],
        "id": ["L1", "P1", "B1", "C1", "D9", ""],
        "phone_number": [PHONE_NUMBER, "555"],
        "app_name": ["messaging", "chess"],
        "permission": ["sms", "camera"],
        "mms_port": [80, "80", "9" * 30],
    }
    assert_handles_any_arguments(start_episode(edition, OVERDUE), side, tool, data.draw, known_values)


def test_tau2_stores_text_as_apn_settings_and_later_calls_fail_after_their_first_write():
    episode = start_episode("tau2", assertions=[MMS_WORKS, DATA_WORKS])
    output = episode.call_tool(*build_user_call("set_apn_settings", apn_settings='{"apn_name": "internet"}'))
    assert (output.content, output.error) == ("Error: 'str' object has no attribute 'apn_name'", True)
    assert episode.compute_outcome().assertions == [False, True]
    assert episode.call_tool(*build_user_call("toggle_data")).content == output.content
    outcome = episode.compute_outcome()
    assert outcome.assertions == [False, False]
    assert {difference.field for difference in outcome.verified_differences} >= {
        "active_apn_settings",
        "data_enabled",
    }


def test_tau2_stores_a_null_network_mode_and_falls_back_to_4g():
    episode = start_episode("tau2")
    output = episode.call_tool(*build_user_call("set_network_mode_preference", mode=None))
    assert output.content.startswith("Failed to set network mode: 'None' is not a valid option")
    assert "| 4G |" in output.content
    output = episode.call_tool(*build_user_call("check_network_mode_preference"))
    assert output.content == "Error: 'NoneType' object has no attribute 'value'"


def test_built_in_tool_exception_in_fresh_is_a_tool_error_with_its_line(monkeypatch):
    monkeypatch.setattr(network, "MODES", {})
    output = start_episode("fresh").call_tool(*build_user_call("toggle_data"))
    assert output.content == "Error: toggle_data failed, and nothing was changed. KeyError: '4g_5g_preferred'"
    assert (output.error, output.writes) == (True, {})
    assert output.exception.startswith(f"{network.__file__}, line ")
    with pytest.raises(BadInput, match=r"the reference action toggle_data crashed\. .*network\.py, line"):
        start_episode("fresh", actions=[build_user_call("toggle_data")]).compute_outcome()
