"""Convert a call to a task.

The phone is scored on which features work at the end, and the carrier's records field by field.
Comparing the whole database would fail an agent for a harmless step on the phone, such as granting an
unneeded permission.
"""

from taugrid_domains.kit import task_format
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import ReferenceStep
from taugrid_domains.telecom.generator.compose import SupportCall
from taugrid_domains.telecom.generator.database import to_cents
from taugrid_domains.telecom.generator.phone_faults import make_phone_step, to_helper_call

_UNKNOWN_INFO = (
    "They do not know what is causing the trouble, their customer id, any line id, or a PIN or PUK for the "
    "SIM."
)
_USER_INSTRUCTIONS = (
    "[Start with the trouble with your phone, then bring up anything else in the order given.|Describe the "
    "trouble with your phone first, and keep any other request until that is dealt with.] Your tools are "
    "your phone: check or change something on it only when the agent asks, and report what it shows. Pay a "
    "payment request only for a bill that you mean to pay. Confirm a change to the account only if it is "
    "what you want, and decline anything else that is offered. "
    f"{task_format.ACCEPT_REFUSAL_INSTRUCTIONS} Before you leave, "
    "make sure that the phone is fixed or you have been told why it cannot be, that each request has been "
    "carried out or finally refused, and that you have been given any figure you wanted."
)


def _collect_account_changes(call: SupportCall) -> dict[str, Json]:
    changes = {
        record_id: fields for request in call.all_requests for record_id, fields in request.changes.items()
    }
    if charged_cents := sum(request.charged_cents for request in call.all_requests):
        [draft_bill] = call.complaint.carrier.list_bills(call.complaint.customer, "Draft")
        changes[draft_bill["bill_id"]] = {
            "total_due": (to_cents(draft_bill["total_due"]) + charged_cents) / 100
        }
    return changes


def _build_setup_steps(call: SupportCall) -> list[ReferenceStep]:
    complaint = call.complaint
    name, phone_number = complaint.customer["full_name"], complaint.caller.line["phone_number"]
    return [
        make_phone_step("set_user_info", name=name, phone_number=phone_number),
        make_phone_step("set_user_location", abroad=complaint.abroad),
        *complaint.setup_steps,
        make_phone_step("simulate_network_search"),
    ]


def convert_call_to_task(call: SupportCall) -> Json:
    account_assertion = ReferenceStep("assert_account_changes", {"changes": _collect_account_changes(call)})
    assertions = [to_helper_call(step) for step in (*call.complaint.assertions, account_assertion)]
    requests = [call.introduction, *call.all_requests]
    task = task_format.build_task_from_call(
        "telecom", requests, _UNKNOWN_INFO, instructions_template=_USER_INSTRUCTIONS, assertions=assertions
    )
    return task | {
        "initial_state": {"initialization_actions": list(map(to_helper_call, _build_setup_steps(call)))}
    }
