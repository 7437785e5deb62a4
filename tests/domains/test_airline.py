import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.executors import assert_handles_any_arguments, create_local_episode
from support.small_airline import (
    ADA,
    BO,
    CANCEL,
    DAY,
    EXECUTORS,
    JUNE,
    MONTH_END,
    NEXT_DAY,
    apply_calls,
    build_baggage_call,
    build_booking_call,
    build_certificate_call,
    build_flight_change_call,
    build_legs,
    get_available_seats,
)
from taugrid_domains.airline import DOMAIN


def test_booking_charges_fares_bags_and_insurance_and_consumes_a_certificate():
    shares = ("voucher", 200), ("gift", 40), ("card", 70)
    call = build_booking_call(
        *shares, passengers=[ADA, BO], total_baggages=3, nonfree_baggages=1, insurance="yes"
    )
    _, outcome = apply_calls("fresh", call)
    user = outcome.changes["users"]["ada"]
    assert user["reservations"] == ["R1", "HATHAT"]
    assert list(user["payment_methods"]) == ["card", "gift"]
    assert user["payment_methods"]["gift"]["amount"] == 20
    assert get_available_seats(outcome)["economy"] == 7


@pytest.mark.parametrize("edition", EXECUTORS)
@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (build_booking_call(("card", 99)), "total price is 100, but paid 99"),
        (build_booking_call(("gift", 100)), "enough balance in payment method gift"),
        (build_booking_call(("gift", 10), ("voucher", 50), ("voucher", 40)), "voucher can be used only once"),
        (build_booking_call(("card", 50), cabin="basic_economy"), "enough seats on flight F1"),
        (
            build_booking_call(("card", 100), flights=build_legs("F1", date="2024-05-01")),
            "not available on date 2024-05-01",
        ),
        (build_flight_change_call(build_legs("F1"), "business", "gift"), "card balance is not enough"),
        (
            build_flight_change_call(build_legs("F2"), method="voucher"),
            "cannot be used to update reservation",
        ),
        (("update_reservation_passengers", {"reservation_id": "R1", "passengers": [ADA]}), "does not match"),
    ],
)
def test_refused_call_reports_the_reason_and_writes_nothing(edition, call, reason):
    output, outcome = apply_calls(edition, call)
    assert output.error
    assert reason in output.content
    assert outcome.changes == {}


@pytest.mark.parametrize(
    "calls",
    [
        [CANCEL, CANCEL],
        [CANCEL, build_baggage_call(1, 1)],
        [build_booking_call(("gift", 50), ("gift", 50))],
        [build_booking_call(("gift", -20), ("card", 120))],
        [build_booking_call(flights=[])],
        [build_booking_call(passengers=[])],
        [build_booking_call(("card", 200), flights=build_legs("F1", "F1"))],
        [build_flight_change_call([])],
        [build_baggage_call(1, 2)],
        [build_baggage_call(0, -1)],
        [build_certificate_call(-5)],
    ],
)
def test_fresh_rejects_invalid_calls_that_official_editions_accept(calls):
    assert {edition: apply_calls(edition, *calls)[0].error for edition in EXECUTORS} == {
        "tau1": False,
        "tau2": False,
        "fresh": True,
    }


def test_flight_change_keeps_the_fare_of_an_unchanged_flight():
    reservation = json.loads(
        apply_calls("tau2", build_flight_change_call(build_legs("F1") + build_legs("F2", date=NEXT_DAY)))[
            0
        ].content
    )
    assert [leg["price"] for leg in reservation["flights"]] == [80, 120]
    assert reservation["payment_history"][-1] == {"payment_id": "card", "amount": 240}


def test_seats_and_gift_card_balance_are_restored_only_in_fresh():
    assert list(apply_calls("tau2", CANCEL)[1].changes) == ["reservations"]
    _, cancelled = apply_calls("fresh", CANCEL)
    assert get_available_seats(cancelled)["economy"] == 11
    assert cancelled.changes["users"]["ada"]["payment_methods"]["gift"]["amount"] == 220
    _, moved = apply_calls("fresh", build_flight_change_call(build_legs("F1", date=NEXT_DAY), "business"))
    assert (get_available_seats(moved)["economy"], get_available_seats(moved, NEXT_DAY)["business"]) == (
        11,
        0,
    )


@pytest.mark.parametrize(
    ("edition", "booking_reply", "certificate_reply"),
    [
        ("tau1", '"HATHAV"', "too many certificates"),
        ("tau2", "Too many reservations", "Too many certificates"),
        ("fresh", '"HATHAW"', "certificate_3221325"),
    ],
)
def test_fourth_new_record_id_depends_on_the_edition(edition, booking_reply, certificate_reply):
    assert booking_reply in apply_calls(edition, *[build_booking_call(("card", 100))] * 4)[0].content
    assert certificate_reply in apply_calls(edition, *[build_certificate_call(50)] * 4)[0].content


def test_repeated_cancellation_stops_at_the_payment_history_limit():
    output, outcome = apply_calls("tau2", *[CANCEL] * 14)
    assert output.error
    assert len(outcome.changes["reservations"]["R1"]["payment_history"]) == 4096


def test_booking_rejects_a_balance_too_large_to_store():
    shares = [("gift", -(10**15)), ("card", 10**15)] * 20_000
    output, outcome = apply_calls("tau1", build_booking_call(*shares, ("card", 100)))
    assert "cannot be stored" in output.content
    assert outcome.changes == {}


@pytest.mark.parametrize(
    ("edition", "date", "expected_flights"),
    [
        ("tau1", DAY, [("F2", NEXT_DAY, 100)]),
        ("tau2", DAY, [("F2", NEXT_DAY, 120)]),
        ("fresh", DAY, [("F2", NEXT_DAY, 120)]),
        ("tau2", MONTH_END, []),
        ("fresh", MONTH_END, [("F2", JUNE, 100)]),
    ],
)
def test_onestop_search_handles_overnight_connections_by_edition(edition, date, expected_flights):
    output, _ = apply_calls(
        edition, ("search_onestop_flight", {"origin": "BOS", "destination": "SEA", "date": date})
    )
    second_flights = [second for _, second in json.loads(output.content)]
    assert [
        (offer["flight_number"], offer["date"], offer["prices"]["economy"]) for offer in second_flights
    ] == expected_flights


def test_flight_search_reflects_a_booking_in_the_same_episode():
    search = "search_direct_flight", {"origin": "BOS", "destination": "DEN", "date": DAY}
    [offer] = json.loads(apply_calls("fresh", build_booking_call(("card", 100)), search)[0].content)
    assert (offer["date"], offer["available_seats"]["economy"]) == (DAY, 8)


def test_verified_score_checks_the_cabin_that_tau1_does_not_save():
    upgrade = build_flight_change_call(build_legs("F1"), "business")
    assert json.loads(apply_calls("tau1", upgrade)[0].content)["cabin"] == "economy"
    _, outcome = apply_calls("tau1", build_baggage_call(0, 0), reference=[upgrade])
    assert "cabin" not in [difference.field for difference in outcome.differences]
    assert "cabin" in [difference.field for difference in outcome.verified_differences]


@pytest.mark.parametrize(
    ("actual_call", "reference_call", "verified"),
    [
        (
            build_booking_call(("card", 200), passengers=[ADA, BO]),
            build_booking_call(("card", 200), passengers=[BO, ADA]),
            True,
        ),
        (
            build_booking_call(("card", 60), ("gift", 40)),
            build_booking_call(("gift", 40), ("card", 60)),
            True,
        ),
        (build_baggage_call(2.0, 0), build_baggage_call(2, 0), True),
        (
            build_flight_change_call(build_legs("F1", "F2")),
            build_flight_change_call(build_legs("F2", "F1")),
            False,
        ),
    ],
)
def test_verified_score_ignores_only_insignificant_order_and_number_format(
    actual_call, reference_call, verified
):
    _, outcome = apply_calls("tau2", actual_call, reference=[reference_call])
    assert outcome.differences
    assert (not outcome.verified_differences) == verified


@pytest.mark.parametrize("tool", [name for name, tool in DOMAIN.agent.tools.items() if tool.kind != "think"])
@given(edition=st.sampled_from(list(EXECUTORS)), data=st.data())
def test_tool_handles_arbitrary_arguments(tool, edition, data):
    known_values = {
        "user_id": ["ada", "bo"],
        "reservation_id": ["R1", "R9"],
        "origin": ["BOS", "DEN"],
        "destination": ["SEA", "DEN"],
        "flight_number": ["F1", "F2", "F9"],
        "date": [DAY, MONTH_END, "2024-05-01", "9999-12-31", "soon"],
        "payment_id": ["card", "gift", "voucher", "cash"],
        "amount": [100, 50, 0, -100, 0.5, "100", "9" * 400],
        "expression": ["1 / 0", "9 ** 9 ** 9", "(-1) ** 0.5", "2 + 2"],
    }
    assert_handles_any_arguments(
        create_local_episode(EXECUTORS[edition]), "agent", tool, data.draw, known_values
    )
