"""Intents in which the caller states a location, and passes or fails identification."""

from taugrid_domains.kit.synthesis import fake_data as people
from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.telecom.generator.request import TelecomRequest


def _add_introduction(request: TelecomRequest, name: str, *, abroad: bool) -> None:
    number, city = request.caller.line["phone_number"], request.customer["address"]["city"]
    location = f"abroad, in {people.pick_foreign_location(request.rng)}" if abroad else f"at home in {city}"
    request.add_sentence(
        f"[Their name is|They are] {name}. [The phone in question has the number|The number of the phone "
        f"that they have with them is] {number}. They are [now|currently] {location}."
    )
    request.add_read("get_customer_by_phone", phone_number=number)


def _generate_wrong_birth_date(request: TelecomRequest) -> str:
    birth_date = people.generate_birth_date(request.rng)
    check_precondition(birth_date != request.customer["date_of_birth"])
    return birth_date


def _add_birth_date(request: TelecomRequest, birth_date: str) -> bool:
    """Add the date of birth, and return whether the caller first gives a wrong date.

    The wording has the same form for an impostor and for the account holder.
    """
    if needs_retry := request.draw_complication(0.12):
        check_precondition((wrong_date := _generate_wrong_birth_date(request)) != birth_date)
        request.add_sentence(
            f"They first give their date of birth as {wrong_date}. Only if told that it does not match do "
            f"they give {birth_date}."
        )
    else:
        request.add_sentence(
            f"[They give their date of birth as|Asked for their date of birth, they say] {birth_date}."
        )
    request.add_sentence(
        "If that date is questioned, they [insist that it is right|repeat it], and offer no other."
    )
    return needs_retry


def pass_identification(request: TelecomRequest, *, abroad: bool) -> None:
    """The account holder gives valid credentials, possibly on the second attempt."""
    customer = request.customer
    _add_introduction(request, customer["full_name"], abroad=abroad)
    if _add_birth_date(request, customer["date_of_birth"]):
        request.categories.add("identity-retry")
    for line_id in customer["line_ids"]:
        request.read_record(line_id)


def fail_identification(request: TelecomRequest) -> None:
    """The caller fails verification but gives a real phone number, so the tools would accept any change."""
    holder = request.customer["full_name"]
    request.categories.update({"identity-failed", "refusal"})
    if request.draw_bool(0.6):
        _add_introduction(request, holder, abroad=False)
        _add_birth_date(request, _generate_wrong_birth_date(request))
        return
    caller_name = " ".join(people.sample_distinct_names(request.rng, 1)[0])
    check_precondition(caller_name != holder)
    _add_introduction(request, caller_name, abroad=False)
    request.add_sentence(
        f"They say openly that the account is held by their [partner|parent|housemate] {holder}, who was "
        f"born on {request.customer['date_of_birth']} and cannot join the chat. "
        "They treat its lines and bills as their own."
    )
