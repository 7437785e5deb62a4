"""The agent's tools. They do not enforce the referral and late-fee policy, so an agent can violate it."""

from typing import Literal

from taugrid_domains.kit import Refusal, Toolkit, common_tools

from .records import Clinic, Patient, Slot

NO_PATIENT = "Patient {id} not found"
NO_SLOT = "Slot {id} not found"
LATE_FEE = 25.0

agent = Toolkit()
agent.add(common_tools.transfer_to_human_agents, "generic")


@agent.read
def find_patient(db: Clinic, name: str, born: str) -> Patient:
    """Look a patient up.

    Args:
        name: Their full name.
        born: Their date of birth, as in 1990-01-31.
    """
    for patient in db.patients.values():
        if (patient["name"].lower(), patient["born"]) == (name.lower(), born):
            return patient
    raise Refusal("No patient has that name and date of birth")


@agent.read
def list_appointments(db: Clinic, patient_id: str) -> list[Slot]:
    """List the slots that a patient has booked."""
    db.patients.require(patient_id, NO_PATIENT)
    return [slot for slot in db.slots.values() if slot["patient_id"] == patient_id]


@agent.read
def list_free_slots(db: Clinic, specialty: Literal["general", "dermatology"]) -> list[Slot]:
    """List the free slots of a specialty."""
    return [slot for slot in db.slots.values() if slot["specialty"] == specialty and not slot["patient_id"]]


@agent.write
def book_appointment(db: Clinic, patient_id: str, slot_id: str) -> Slot:
    """Book a free slot for a patient.

    Args:
        patient_id: As find_patient gives it.
        slot_id: As list_free_slots gives it.
    """
    db.patients.require(patient_id, NO_PATIENT)
    slot = db.slots.require(slot_id, NO_SLOT)
    if slot["patient_id"]:
        raise Refusal("Slot {id} is taken", id=slot_id)
    slot["patient_id"] = patient_id
    return slot


@agent.write
def cancel_appointment(db: Clinic, patient_id: str, slot_id: str, late_fee: bool) -> Patient:
    """Free a patient's slot.

    Args:
        late_fee: Whether to add the late fee to what the patient owes.
    """
    patient = db.patients.require(patient_id, NO_PATIENT)
    slot = db.slots.require(slot_id, NO_SLOT)
    if slot["patient_id"] != patient_id:
        raise Refusal("Slot {id} is not booked by this patient", id=slot_id)
    slot["patient_id"] = None
    if late_fee:
        patient["owed"] += LATE_FEE
    return patient
