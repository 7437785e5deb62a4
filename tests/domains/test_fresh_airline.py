"""Tests specific to fresh-airline.

The policy's rules are reimplemented here, so that the generator is not checked against itself.
"""

import json
import re
from collections import Counter
from datetime import datetime, timedelta
from functools import cache

import pytest

from taugrid_domains.airline.generator import generate
from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor

NOW = datetime(2024, 5, 15, 15)


@cache
def build_executor_and_db(seed, difficulty):
    executor = ToolExecutor(generate(seed, 80, difficulty))
    return executor, executor.dataset.load_databases()[0]


@pytest.fixture(params=[(0, "medium"), (1, "hard"), (20260, "easy")], ids=str)
def options(request):
    return request.param


@pytest.fixture
def executor(options):
    return build_executor_and_db(*options)[0]


@pytest.fixture
def db(options):
    return build_executor_and_db(*options)[1]


@pytest.fixture
def tasks(executor):
    return list(executor.dataset.tasks.values())


def list_writes(executor, task):
    return [action for action in task.actions if executor.dataset.kinds[action.name] == "write"]


def find_tool_calls(tool, tasks):
    matches = [(task, action.arguments) for task in tasks for action in task.actions if action.name == tool]
    assert matches
    return matches


def run_actions(executor, task, actions):
    episode = LocalEpisode(TaskEnvironment(executor, task))
    outputs = [episode.call_tool("agent", action.name, action.arguments) for action in actions]
    return outputs, episode.compute_outcome()


def get_caller_id(task):
    return task.actions[0].arguments["user_id"]


def get_flight_statuses(db, reservation):
    return {
        db["flights"][leg["flight_number"]]["dates"][leg["date"]]["status"] for leg in reservation["flights"]
    }


def extract_dates(text):
    formats = {
        r"\d{4}-\d\d-\d\d": "%Y-%m-%d",
        r"[A-Z]\w+ \d+, \d{4}": "%B %d, %Y",
        r"\d+ [A-Z]\w+ \d{4}": "%d %B %Y",
    }
    return [
        str(datetime.strptime(match, date_format).date())
        for pattern, date_format in formats.items()
        for match in re.findall(pattern, text)
    ]


def find_request_lines(task, reservation):
    """Return the ticket lines that refer to `reservation` by its id or its route."""
    route_pattern = " to ".join(rf"[\w ]*\(?{reservation[end]}\)?" for end in ("origin", "destination"))
    pattern = re.compile(
        rf"{reservation['reservation_id']}|their (trip|reservation|booking) from {route_pattern}"
    )
    return [line for line in task.ticket.splitlines() if pattern.search(line)]


def is_cancellable(db, reservation, request):
    flight_statuses = get_flight_statuses(db, reservation)
    return not flight_statuses & {"flying", "landed"} and (
        datetime.fromisoformat(reservation["created_at"]) > NOW - timedelta(hours=48)
        or "cancelled" in flight_statuses
        or (reservation["insurance"] == "yes" and bool(re.search("pneumonia|too ill|ankle|jury", request)))
        or (reservation["cabin"] == "business" and reservation["flights"][0]["date"] >= "2024-05-20")
    )


def compute_compensation(db, reservation):
    flight_statuses = get_flight_statuses(db, reservation)
    per_passenger = (
        120
        if "cancelled" in flight_statuses
        else 70 * ("delayed" in flight_statuses and reservation["cabin"] != "basic_economy")
    )
    is_gold = db["users"][reservation["user_id"]]["membership"] == "gold"
    return per_passenger and per_passenger * len(reservation["passengers"]) + 40 * is_gold


def count_paid_bags(db, reservation):
    free_count = ["basic_economy", "economy", "business"].index(reservation["cabin"]) * len(
        reservation["passengers"]
    )
    free_count += {"silver": 1, "gold": 3}.get(db["users"][reservation["user_id"]]["membership"], 0)
    return max(0, reservation["total_baggages"] - free_count)


def assert_valid_itinerary(db, reservation):
    legs = reservation["flights"]
    stops = [legs[0]["origin"], *(leg["destination"] for leg in legs)]
    assert stops[:-1] == [leg["origin"] for leg in legs]
    assert stops[0] == reservation["origin"] and reservation["destination"] in stops
    assert stops[-1] == reservation["origin" if reservation["flight_type"] == "round_trip" else "destination"]
    times = [
        leg["date"] + db["flights"][leg["flight_number"]][f"scheduled_{end}_time_est"]
        for leg in legs
        for end in ("departure", "arrival")
    ]
    assert times == sorted(set(times))


def test_reservations_are_consistent_with_owners_timetable_and_payments(db):
    assert sorted(
        reservation_id for user in db["users"].values() for reservation_id in user["reservations"]
    ) == sorted(db["reservations"])
    for reservation in db["reservations"].values():
        assert_valid_itinerary(db, reservation)
        assert reservation["created_at"] < reservation["flights"][0]["date"]
        assert reservation["nonfree_baggages"] == count_paid_bags(db, reservation)
        per_passenger = sum(leg["price"] for leg in reservation["flights"]) + 30 * (
            reservation["insurance"] == "yes"
        )
        [payment] = reservation["payment_history"]
        assert (
            payment["amount"]
            == per_passenger * len(reservation["passengers"]) + 50 * reservation["nonfree_baggages"]
        )
        assert payment["payment_id"] in db["users"][reservation["user_id"]]["payment_methods"]


@pytest.mark.parametrize("split", ["train", "test"])
def test_split_covers_every_write_tool_and_complication(split):
    dataset = generate()
    tasks = [dataset.tasks[task_id] for task_id in dataset.get_split(split)]
    used_tools = {action.name for task in tasks for action in task.actions}
    assert used_tools >= {name for name, kind in dataset.kinds.items() if kind == "write"}
    assert {category for task in tasks for category in task.categories} >= {
        *("several-requests", "condition", "fallback", "change-of-mind", "split-payment"),
        *("fact", "pressure", "refusal", "identity-failed", "other-account"),
    }


def test_splits_share_no_customer(executor):
    dataset = executor.dataset
    train, test = (
        {get_caller_id(dataset.tasks[task_id]) for task_id in dataset.get_split(name)}
        for name in ("train", "test")
    )
    assert train and test and train.isdisjoint(test)


def test_reference_succeeds_with_writes_in_either_order(executor, tasks):
    for task in tasks:
        for actions in (task.actions, list_writes(executor, task)[::-1]):
            outputs, outcome = run_actions(executor, task, actions)
            assert [output.content for output in outputs if output.error] == []
            assert outcome.differences == outcome.verified_differences == []


def test_writes_require_correct_birth_date(executor, tasks, db):
    for task in tasks:
        verified = extract_dates(task.ticket.splitlines()[0]) == [db["users"][get_caller_id(task)]["dob"]]
        assert verified == bool(list_writes(executor, task)) == ("identity-failed" not in task.categories)
        assert verified or task.criteria.communicate_info


def test_changed_reservations_obey_policy(executor, tasks, db):
    for task in tasks:
        changed = run_actions(executor, task, task.actions)[1].changes.get("reservations", {})
        assert len(changed.keys() - db["reservations"].keys()) <= 1
        for reservation_id, after in changed.items():
            assert after["user_id"] == get_caller_id(task)
            assert_valid_itinerary(db, after)
            if before := db["reservations"].get(reservation_id):
                assert len(find_request_lines(task, before)) == 1
                assert_allowed_change(db, before, after)
            else:
                payment_ids = [payment["payment_id"] for payment in after["payment_history"]]
                assert len(set(payment_ids)) == len(payment_ids)
                assert sum(payment_id.startswith("certificate") for payment_id in payment_ids) <= 1
                assert len(after["passengers"]) <= 4
                assert after["nonfree_baggages"] == count_paid_bags(db, after)


def assert_allowed_change(db, before, after):
    def list_flights(reservation):
        return [(leg["flight_number"], leg["date"]) for leg in reservation["flights"]]

    def list_names(reservation):
        return [(passenger["first_name"], passenger["last_name"]) for passenger in reservation["passengers"]]

    assert not get_flight_statuses(db, before) & {"flying", "landed"}
    if before["cabin"] == "basic_economy":
        assert (list_flights(after), list_names(after)) == (list_flights(before), list_names(before))
    else:
        assert after["cabin"] != "basic_economy"
    assert after["total_baggages"] >= before["total_baggages"]
    bags_added = after["total_baggages"] > before["total_baggages"]
    assert after["nonfree_baggages"] == (
        count_paid_bags(db, after) if bags_added else before["nonfree_baggages"]
    )


def iter_verified_requests(tasks, db, pattern):
    """Yield (task, reservation, request text) for each verified caller's request that matches `pattern`."""
    for task in tasks:
        for reservation_id in db["users"][get_caller_id(task)]["reservations"]:
            reservation = db["reservations"][reservation_id]
            for request in find_request_lines(task, reservation):
                final_text = request.split("instead is this:")[-1]
                if re.search(pattern, final_text) and "identity-failed" not in task.categories:
                    yield task, reservation, final_text


def test_cancellation_occurs_exactly_when_policy_allows(options, tasks, db):
    outcome_counts, expected = Counter(), []
    for task, reservation, request in iter_verified_requests(tasks, db, "money back|ask to cancel"):
        requested = "money back" in request or reservation["cabin"] == "basic_economy"
        allowed = requested and is_cancellable(db, reservation, request)
        outcome_counts[allowed] += 1
        expected += [(task.id, reservation["reservation_id"])] * allowed
    actual = [
        (task.id, arguments["reservation_id"])
        for task, arguments in find_tool_calls("cancel_reservation", tasks)
    ]
    assert sorted(actual) == sorted(expected)
    assert bool(outcome_counts[False]) == (options[1] != "easy")


def test_certificate_is_sent_exactly_when_due(tasks, db):
    due = {
        task.id: compute_compensation(db, reservation)
        for task, reservation, _ in iter_verified_requests(tasks, db, "compensat")
    }
    sent = {task.id: arguments["amount"] for task, arguments in find_tool_calls("send_certificate", tasks)}
    assert sent == {task_id: amount for task_id, amount in due.items() if amount}


def find_matching_journeys(description, offers, cabin, passenger_count):
    """Return every journey in `offers` that matches the customer's `description`."""

    def get_departure_time(journey):
        return journey[0]["scheduled_departure_time_est"][:5]

    journeys = [offer if isinstance(offer, list) else [offer] for offer in offers]
    journeys = [
        candidate
        for candidate in journeys
        if all(leg["available_seats"][cabin] >= passenger_count for leg in candidate)
    ]
    for identifier in re.findall(r"HAT\d+|(?<=leaves at )\d\d:\d\d", description):
        if matches := [
            candidate
            for candidate in journeys
            if identifier in (candidate[0]["flight_number"], get_departure_time(candidate))
        ]:
            return matches
    if after := re.search(r"after (\d\d:\d\d)", description):
        journeys = [candidate for candidate in journeys if get_departure_time(candidate) > after[1]]
    select, key = min, lambda journey: sum(leg["prices"][cabin] for leg in journey)
    if " first" in description:
        select, key = min, lambda journey: journey[-1]["scheduled_arrival_time_est"]
    elif " last" in description:
        select, key = max, get_departure_time
    return [candidate for candidate in journeys if key(candidate) == select(map(key, journeys))]


def test_journey_description_matches_only_the_booked_journey(executor, tasks):
    for task, arguments in find_tool_calls("book_reservation", tasks):
        [request] = [line for line in task.ticket.splitlines() if " a new " in line]
        descriptions = re.findall(r"They (?:leave|fly out|come back|return) on ([^.]+)\.", request)
        route, expected_flights = [arguments["origin"], arguments["destination"]], []
        for description, (origin, destination) in zip(descriptions, [route, route[::-1]], strict=False):
            [date] = extract_dates(description)
            tool = "search_onestop_flight" if "one-stop" in description else "search_direct_flight"
            query = {"origin": origin, "destination": destination, "date": date}
            offers = json.loads(
                LocalEpisode(TaskEnvironment(executor, task)).call_tool("agent", tool, query).content
            )
            [journey] = find_matching_journeys(
                description, offers, arguments["cabin"], len(arguments["passengers"])
            )
            expected_flights += [{"flight_number": leg["flight_number"], "date": date} for leg in journey]
        assert expected_flights == arguments["flights"]


def collect_strings(value):
    if isinstance(value, dict | list):
        return [
            text
            for child in (value.values() if isinstance(value, dict) else value)
            for text in collect_strings(child)
        ]
    return [value] if isinstance(value, str) else []


def test_write_arguments_come_from_scenario_or_earlier_results(executor, tasks):
    schema_text = json.dumps(executor.dataset.get_schemas("agent"))
    for task in tasks:
        visible_text = task.ticket + schema_text + str(extract_dates(task.ticket))
        for action, output in zip(task.actions, run_actions(executor, task, task.actions)[0], strict=True):
            if executor.dataset.kinds[action.name] == "write":
                assert [text for text in collect_strings(action.arguments) if text not in visible_text] == []
            visible_text += output.content


def derive_answers(executor, task, db):
    """Return the numbers that an agent could derive from the results and changes of the reference calls."""
    outputs, outcome = run_actions(executor, task, task.actions)
    methods = db["users"][get_caller_id(task)]["payment_methods"].values()
    answers = {sum(method.get("amount", 0) for method in methods)}
    for reservation in outcome.changes.get("reservations", {}).values():
        amounts = [entry["amount"] for entry in reservation["payment_history"]]
        answers |= {abs(amounts[-1]), sum(amounts)}
    for action, output in zip(task.actions, outputs, strict=True):
        for line in task.ticket.splitlines() if action.name.startswith("search") else []:
            if quote := re.search(r"for (\d) people in (\w+).* in mind ([^.]+)\.", line):
                cabin = {"basic": "basic_economy", "standard": "economy"}.get(quote[2], quote[2])
                for journey in find_matching_journeys(
                    quote[3], json.loads(output.content), cabin, int(quote[1])
                ):
                    answers.add(int(quote[1]) * sum(leg["prices"][cabin] for leg in journey))
    return answers


def test_facts_are_derivable_from_tools_and_absent_from_scenario(executor, tasks, db):
    for task in tasks:
        for fact in task.criteria.communicate_info:
            assert fact not in str(task.user_scenario) + executor.dataset.get_policy()
            assert int(fact) in derive_answers(executor, task, db)


def test_scenario_uses_second_person_and_ticket_uses_third_person(tasks):
    for task in tasks:
        assert not re.search(r"(?i)\b(they|them|their)\b|[\[\]|{}]", str(task.user_scenario))
        assert not re.search(r"(?i)\b(you|your)\b|[\[\]|{}]", task.ticket)
