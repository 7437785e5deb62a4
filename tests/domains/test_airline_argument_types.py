"""Airline tool calls whose arguments have the wrong type, in each edition."""

import tracemalloc
from functools import reduce
from operator import getitem

import pytest

from support.executors import create_local_episode
from support.small_airline import (
    BO,
    CANCEL,
    EXECUTORS,
    build_baggage_call,
    build_booking_call,
    build_certificate_call,
    build_flight_change_call,
    build_passenger_call,
)


@pytest.mark.parametrize(
    ("edition", "call", "path", "expected"),
    [
        (
            "tau1",
            build_certificate_call("100"),
            "users.ada.payment_methods.certificate_3221322.amount",
            "100",
        ),
        (
            "tau2",
            build_certificate_call("100"),
            "users.ada.payment_methods.certificate_3221322.amount",
            100.0,
        ),
        ("tau1", build_passenger_call(["James", "Bo"]), "reservations.R1.passengers", ["James", "Bo"]),
        ("tau2", build_passenger_call(["James", BO]), "reservations.R1.passengers", ["James", BO]),
        ("tau2", build_passenger_call([BO | {"age": 3}, BO]), "reservations.R1.passengers", [BO, BO]),
        ("tau2", build_baggage_call("2", 0), "reservations.R1.total_baggages", "2"),
        (
            "tau1",
            build_booking_call(("card", 100), flight_type="return"),
            "reservations.HATHAT.flight_type",
            "return",
        ),
        (
            "tau2",
            build_booking_call(("card", "100"), total_baggages="1"),
            "reservations.HATHAT.total_baggages",
            1,
        ),
    ],
)
def test_official_editions_store_a_value_of_the_wrong_type(edition, call, path, expected):
    episode = create_local_episode(EXECUTORS[edition])
    assert not episode.call_tool("agent", *call).error
    outcome = episode.compute_outcome()
    assert repr(reduce(getitem, path.split("."), outcome.changes)) == repr(expected)
    assert outcome.differences
    assert outcome.verified_differences


@pytest.mark.parametrize(
    "call",
    [
        build_certificate_call("100"),
        build_passenger_call(["James", "Bo"]),
        build_baggage_call("2", 0),
        build_flight_change_call("[]"),
    ],
)
def test_fresh_rejects_a_value_of_the_wrong_type(call):
    output = create_local_episode(EXECUTORS["fresh"]).call_tool("agent", *call)
    assert output.content.startswith(f"Error: Invalid arguments for {call[0]}")
    assert not output.writes


@pytest.mark.parametrize(
    ("edition", "call", "expected"),
    [
        ("tau1", build_booking_call(("card", "100")), "unsupported operand type(s) for +: 'int' and 'str'"),
        ("tau1", build_booking_call(("card", 100), cabin="first"), "'first'"),
        (
            "tau2",
            build_booking_call(("card", 100), cabin="first"),
            "1 validation error for Reservation\ncabin\n",
        ),
        (
            "tau2",
            build_booking_call(("card", 150), nonfree_baggages="1"),
            "unsupported operand type(s) for +=: 'int' and 'str'",
        ),
        ("tau1", build_flight_change_call("[]"), "string indices must be integers"),
        ("tau2", build_flight_change_call("[]"), "'str' object has no attribute 'flight_number'"),
        ("tau2", build_passenger_call([{}, {}]), "3 validation errors for Passenger\nfirst_name\n"),
        (
            "tau1",
            (CANCEL[0], {}),
            "CancelReservation.invoke() missing 1 required positional argument: 'reserv",
        ),
        (
            "tau2",
            (CANCEL[0], {"id": 1}),
            "AirlineTools.cancel_reservation() got an unexpected keyword argument",
        ),
        ("tau2", build_certificate_call("1e300"), "numbers may not exceed"),
        ("tau2", build_certificate_call("nan"), "numbers may not exceed"),
        (
            "tau1",
            build_baggage_call(10**16, "x"),
            "invalid arguments for update_reservation_baggages: numbers may",
        ),
    ],
)
def test_official_editions_fail_on_a_wrong_type_with_the_reference_text(edition, call, expected):
    output = create_local_episode(EXECUTORS[edition]).call_tool("agent", *call)
    assert output.content.startswith(f"Error: {expected}")
    assert (output.error, output.writes, output.exception) == (True, {}, None)


def test_stored_value_of_the_wrong_type_fails_a_later_call():
    episode = create_local_episode(EXECUTORS["tau1"])
    episode.call_tool("agent", *build_certificate_call("100"))
    output = episode.call_tool("agent", *build_booking_call(("certificate_3221322", 100)))
    assert output.content == "Error: '<' not supported between instances of 'str' and 'int'"


def test_tau2_keeps_the_write_that_precedes_a_validation_error():
    episode = create_local_episode(EXECUTORS["tau2"])
    assert episode.call_tool("agent", *build_baggage_call(1, 0.01, "gift")).error
    outcome = episode.compute_outcome()
    assert outcome.changes["users"]["ada"]["payment_methods"]["gift"]["amount"] == 59.5
    assert [difference.actual for difference in outcome.verified_differences] == [59.5]


def test_string_bag_count_is_not_multiplied_by_the_fee():
    tracemalloc.start()
    output = create_local_episode(EXECUTORS["tau1"]).call_tool(
        "agent", *build_booking_call(("card", 100), nonfree_baggages="a" * 10**6)
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert output.error
    assert peak_bytes < 40 * 10**6
