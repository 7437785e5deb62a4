"""Intents in which the caller passes or fails identification."""

from taugrid_domains.airline.generator.formatting import format_date, format_name
from taugrid_domains.airline.generator.request import AirlineRequest
from taugrid_domains.kit.synthesis.fake_data import generate_birth_date
from taugrid_domains.kit.synthesis.requests import check_precondition


def _add_introduction(request: AirlineRequest, birth_date: str) -> None:
    """Add the introduction. The wording has the same form for an impostor and for the account owner."""
    user_id = request.caller.user_id
    request.add_sentence(f"[Their name is|They are] {format_name(request.user['name'])}.")
    if request.draw_complication(0.2):
        # Customer names are unique, so this id matches no other account.
        wrong_user_id = f"{user_id[:-4]}{request.rng.randint(1000, 9999)}"
        check_precondition(wrong_user_id != user_id)
        request.add_sentence(
            f"They first give their user id as {wrong_user_id}. Only if that finds nothing do they give "
            f"{user_id}.",
            "identity-retry",
        )
    else:
        request.add_sentence(f"[Their user id is|Their account has the user id] {user_id}.")
    request.add_sentence(f"They give their date of birth as {format_date(birth_date)}, and no other.")
    request.add_read("get_user_details", user_id=user_id)


def pass_identification(request: AirlineRequest) -> None:
    _add_introduction(request, request.user["dob"])


def fail_identification(request: AirlineRequest) -> None:
    birth_date = generate_birth_date(request.rng)
    check_precondition(birth_date[:4] != request.user["dob"][:4])
    _add_introduction(request, birth_date)
    request.categories.add("identity-failed")
