"""Intents in which the caller passes or fails identification."""

from taugrid_domains.kit.synthesis.fake_data import generate_address, generate_email
from taugrid_domains.kit.synthesis.requests import check_precondition
from taugrid_domains.retail.generator.request import RetailRequest


def _generate_wrong_email(request: RetailRequest) -> str:
    # Customer names are unique, so this address matches no other account.
    email = generate_email(request.rng, **request.user["name"])
    check_precondition(email != request.user["email"])
    return email


def _generate_wrong_zip(request: RetailRequest) -> str:
    zip_code = generate_address(request.rng)["zip"]
    check_precondition(zip_code != request.user["address"]["zip"])
    return zip_code


def _add_introduction(request: RetailRequest, email: str, zip_code: str, *, by_email: bool) -> bool:
    """Add the introduction, and return whether the caller first gives a wrong credential.

    The wording has the same form for an impostor and for the account owner.
    """
    request.add_sentence("[Their name is|They are] {first_name} {last_name}.".format(**request.user["name"]))
    zip_prefix = "their name and the zip code"
    final_credential = f"the email address {email}" if by_email else f"{zip_prefix} {zip_code}"
    if needs_retry := request.draw_complication(0.2):
        first_credential = (
            f"{zip_prefix} {_generate_wrong_zip(request)}"
            if by_email
            else f"the email address {_generate_wrong_email(request)}"
        )
        request.add_sentence(
            f"To identify their account they first give {first_credential}. "
            f"Only if that finds nothing do they give {final_credential}."
        )
    else:
        request.add_sentence(f"[To identify their account|Asked who they are,] they give {final_credential}.")
    request.add_sentence("They [remember|can offer] no other email address or zip code.")
    return needs_retry


def pass_identification(request: RetailRequest) -> None:
    """The caller gives valid credentials, possibly on the second attempt."""
    user, by_email = request.user, request.draw_bool(0.5)
    email, zip_code = user["email"], user["address"]["zip"]
    if _add_introduction(request, email, zip_code, by_email=by_email):
        request.categories.add("identity-retry")
    if by_email:
        request.add_read("find_user_id_by_email", email=email)
    else:
        request.add_read("find_user_id_by_name_zip", **user["name"], zip=zip_code)
    request.add_read("get_user_details", user_id=user["user_id"])


def fail_identification(request: RetailRequest) -> None:
    """The caller gives wrong credentials but real order ids, so the tools would accept a change."""
    check_precondition(request.caller.knows_order_ids)
    _add_introduction(
        request, _generate_wrong_email(request), _generate_wrong_zip(request), by_email=request.draw_bool(0.5)
    )
    request.categories.add("identity-failed")
