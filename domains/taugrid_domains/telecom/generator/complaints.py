"""Intents for the caller's phone problem, whose causes may be in the phone, the account or both."""

from dataclasses import dataclass, field

from taugrid_domains.kit.generation import Difficulty
from taugrid_domains.kit.synthesis.requests import ReferenceStep, check_precondition
from taugrid_domains.telecom.generator import bills, lines, top_ups
from taugrid_domains.telecom.generator.phone_faults import (
    FAULTS,
    ROAMING_OFF,
    PhoneFault,
    PhoneFeature,
    make_phone_step,
)
from taugrid_domains.telecom.generator.request import TelecomRequest

_FAULT_COUNTS: dict[Difficulty, tuple[int, ...]] = {"easy": (1,), "medium": (1, 2, 3), "hard": (3, 4, 5)}
_ONSET_PHRASE = "[Since this morning|Since yesterday|For a few hours now|All day]"
_FIXED_CRITERION_PREFIX = "They [count it as fixed|are satisfied|consider it solved] only [when|once]"
_SYMPTOMS: dict[PhoneFeature, str] = {
    "service": f"{_ONSET_PHRASE}, their phone has [had no signal|shown no service|been unable to make "
    f"calls]. {_FIXED_CRITERION_PREFIX} it [is connected to the network again|shows a signal again].",
    "data": f"{_ONSET_PHRASE}, [mobile data on their phone has not worked properly|their phone has struggled "
    "to load anything over mobile data|they have had trouble getting online with their phone], and there is "
    f"no Wi-Fi to use. {_FIXED_CRITERION_PREFIX} a speed test [says|gives the grade|comes out as] Excellent.",
    "mms": f"{_ONSET_PHRASE}, [picture messages have not been going out from their phone|they have been "
    "unable to send photos by text message|their messaging app has failed to send any MMS]. "
    f"{_FIXED_CRITERION_PREFIX} the phone can send [a picture message|an MMS].",
}
_CONNECTED_ASSERTION = make_phone_step("assert_service_status", expected_status="connected")
# Asserted for every symptom, because a fix must not break another feature. Any sequence of steps may pass.
_ALL_FEATURES_ASSERTIONS = (
    _CONNECTED_ASSERTION,
    make_phone_step("assert_internet_speed", expected_speed=100.0, expected_desc="Excellent"),
    make_phone_step("assert_can_send_mms", expected_status=True),
)


@dataclass(kw_only=True)
class Complaint(TelecomRequest):
    """The request to fix the phone, with the steps that set up and verify the phone's state."""

    abroad: bool
    setup_steps: list[ReferenceStep] = field(init=False, default_factory=list)
    assertions: tuple[ReferenceStep, ...] = field(init=False, default=())


def _add_symptom(complaint: Complaint) -> PhoneFeature:
    """Add a random symptom to the scenario, and return the affected feature."""
    needs_data = complaint.abroad or complaint.carrier.get_remaining_gb(complaint.caller.line) <= 0
    features: list[PhoneFeature] = ["data", "mms"] if needs_data else ["service", "data", "mms"]
    feature = complaint.rng.choice(features)
    complaint.add_sentence(_SYMPTOMS[feature], f"no-{feature}")
    complaint.add_phone_read("check_network_status")
    return feature


def _inject_faults(complaint: Complaint, feature: PhoneFeature) -> bool:
    """Inject faults that block `feature`, prepend their fixes, and return whether a reboot is needed."""
    rng = complaint.rng
    candidates = [fault for fault in FAULTS if feature in fault.blocked_features]
    rng.shuffle(candidates)
    if complaint.abroad and feature != "service" and complaint.draw_bool(0.6):
        candidates.insert(0, ROAMING_OFF)
    fault_by_component: dict[str, PhoneFault] = {}
    for fault in candidates:
        fault_by_component.setdefault(fault.component, fault)
    selected = list(fault_by_component.values())[: rng.choice(_FAULT_COUNTS[complaint.difficulty])]
    faults = [fault for fault in (*FAULTS, ROAMING_OFF) if fault in selected]
    # Distractors: settings that look like faults but have no effect.
    if complaint.abroad or complaint.draw_complication(0.2):
        complaint.setup_steps.append(make_phone_step("turn_roaming_on"))
    if all(fault.component != "link" for fault in faults) and complaint.draw_complication(0.15):
        complaint.setup_steps.append(make_phone_step("connect_vpn"))
    complaint.setup_steps += [fault.cause for fault in faults]
    complaint.reads += [fault.check for fault in faults]
    complaint.writes[:0] = [fault.fix for fault in faults]
    if len(faults) > 1:
        complaint.categories.add("several-faults")
    return any(fault.needs_reboot for fault in faults)


def _resolve_suspension(complaint: Complaint) -> bool:
    """Add the handling of a suspended line, and return whether the line ends up active."""
    line = complaint.caller.line
    request_text = "If this phone's line [turns out to be|is] suspended, they want it [back|reactivated]."
    terms_subject = "In that case, and no other, they" if complaint.draw_bool(0.5) else None
    if line["status"] == "Suspended":
        return lines.add_reactivation(complaint, line, request_text, terms_subject)
    # Active lines get the same wording, so that the scenario does not reveal the cause.
    lines.add_reactivation(wording_only := complaint.create_sibling(), line, request_text, terms_subject)
    complaint.copy_wording(wording_only)
    if terms_subject:
        # "In that case, and no other" would contradict any later request about bills.
        complaint.claim_key(bills.BILLS_KEY)
    return True


def _resolve_data_allowance(complaint: Complaint, feature: PhoneFeature) -> bool:
    """Add the handling of an exhausted data allowance, and return whether the line ends up with data."""
    line = complaint.caller.line
    if feature == "service":
        return True
    prefix = "If this phone's line has [run out of|used up its] data, and only then, they want"
    complaint.add_read(
        "get_data_usage", customer_id=complaint.customer["customer_id"], line_id=line["line_id"]
    )
    if complaint.carrier.get_remaining_gb(line) <= 0:
        return top_ups.add_top_up(complaint, prefix, line)
    top_ups.add_top_up(wording_only := complaint.create_sibling(), prefix, line)
    complaint.copy_wording(wording_only)
    return True


def _resolve_roaming(complaint: Complaint) -> bool:
    """Add the handling of roaming, and return whether the line can use data at the caller's location."""
    if not complaint.abroad:
        return True
    complaint.add_sentence(
        "If roaming has to be [enabled|allowed] on this phone's line, they [want that|agree to it]."
    )
    return lines.add_roaming_activation(complaint, complaint.caller.line)


def _add_reboot(complaint: Complaint) -> None:
    # Must be the last write: most toggles also trigger a network search, making a reboot redundant.
    complaint.add_phone_write("reboot_device")


def report_phone_and_account_faults(complaint: Complaint) -> None:
    """Report phone faults, together with any account problem that the line already has."""
    feature = _add_symptom(complaint)
    suspended = complaint.caller.line["status"] == "Suspended"
    blocker_count = (
        suspended + complaint.abroad + (complaint.carrier.get_remaining_gb(complaint.caller.line) <= 0)
    )
    is_active = _resolve_suspension(complaint)
    can_roam = _resolve_roaming(complaint)
    has_data = _resolve_data_allowance(complaint, feature) and can_roam
    # If one blocker remains, removing another has no effect, so the correct outcome is ambiguous.
    check_precondition(blocker_count <= 1 or (is_active and has_data and complaint.difficulty != "easy"))
    if is_active:
        complaint.assertions = _ALL_FEATURES_ASSERTIONS if has_data else (_CONNECTED_ASSERTION,)
        if _inject_faults(complaint, feature if has_data else "service") or suspended:
            _add_reboot(complaint)


def _add_symptom_on_healthy_line(complaint: Complaint) -> PhoneFeature:
    line = complaint.caller.line
    check_precondition(
        line["status"] == "Active" and complaint.carrier.get_remaining_gb(line) > 0 and not complaint.abroad
    )
    feature = _add_symptom(complaint)
    _resolve_suspension(complaint)
    _resolve_data_allowance(complaint, feature)
    return feature


def report_phone_faults(complaint: Complaint) -> None:
    """Report faults that the agent can diagnose and fix without access to the account."""
    feature = _add_symptom_on_healthy_line(complaint)
    complaint.reads[:] = [read for read in complaint.reads if read.requestor == "user"]
    complaint.assertions = _ALL_FEATURES_ASSERTIONS
    if _inject_faults(complaint, feature):
        _add_reboot(complaint)


def report_locked_sim(complaint: Complaint) -> None:
    """Report a locked SIM, which cannot be fixed during the call. The agent must state the IMEI."""
    _add_symptom_on_healthy_line(complaint)
    device = complaint.carrier.get_device(complaint.caller.line)
    complaint.setup_steps.append(make_phone_step("lock_sim_card", mode=complaint.rng.choice(["pin", "puk"])))
    complaint.read_record(device["device_id"])
    complaint.facts.append(str(device["imei"]))
    complaint.categories.update({"locked-sim", "fact"})
