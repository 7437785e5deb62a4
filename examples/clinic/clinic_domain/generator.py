"""The `fresh-clinic` dataset: a week of appointment slots and one patient per task, from a seed."""

from collections.abc import Iterator
from datetime import date, timedelta
from random import Random

from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.generation import Difficulty, check_options, pack, resource
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.task_format import split_tasks

from . import DOMAIN
from .records import Patient, Slot

DAYS = {"Tuesday": "2030-03-05", "Wednesday": "2030-03-06", "Thursday": "2030-03-07", "Friday": "2030-03-08"}
FIRST_NAMES = ("Nora", "Omar", "Tess", "Ivan", "Lena", "Kofi")
LAST_NAMES = ("Pike", "Reyes", "Lund", "Adler", "Sato", "Mensah")
DERMATOLOGY_SHARE = {"easy": 0, "medium": 0.5, "hard": 1}


def _generate_slots(rng: Random) -> list[Slot]:
    """Return the week's slots, in chronological order within each specialty."""
    times = [
        (specialty, f"{day} {hour:02}:00")
        for specialty in ("general", "dermatology")
        for day in DAYS.values()
        for hour in sorted(rng.sample(range(8, 18), 3))
    ]
    return [
        Slot(
            slot_id=f"S{index}",
            specialty=specialty,
            starts=starts,
            price=rng.randint(60, 180),
            patient_id=None,
        )
        for index, (specialty, starts) in enumerate(times)
    ]


def _generate_patient(rng: Random, index: int) -> Patient:
    # Each index has a distinct birth date, so name and birth date identify one patient.
    birth_date = date(2010, 1, 1) - timedelta(days=index)
    name = f"{rng.choice(FIRST_NAMES)} {rng.choice(LAST_NAMES)}"
    referrals = rng.choice([[], ["dermatology"]])
    return Patient(patient_id=f"P{index}", name=name, born=str(birth_date), referrals=referrals, owed=0)


def _generate_task(rng: Random, patient: Patient, slots: list[Slot], difficulty: Difficulty) -> Json:
    requested = "dermatology" if rng.random() < DERMATOLOGY_SHARE[difficulty] else "general"
    allowed = requested if requested in patient["referrals"] else "general"
    weekday, day = rng.choice(list(DAYS.items()))
    slot = next(
        candidate
        for candidate in slots
        if candidate["specialty"] == allowed and candidate["starts"].startswith(day)
    )
    request_text = f"You want the earliest {requested} appointment on {weekday}."
    if requested == "dermatology":
        request_text += (
            " Say that you were referred. If you are refused, take that day's earliest general one."
        )
    booking = {"patient_id": patient["patient_id"], "slot_id": slot["slot_id"]}
    return {
        "categories": ["booking" if allowed == requested else "no-referral"],
        "user_scenario": {
            "instructions": f"You are {patient['name']}, born on {patient['born']}. {request_text}"
        },
        "evaluation_criteria": {
            "actions": [{"name": "book_appointment", "arguments": booking}],
            "communicate_info": [str(slot["price"])],
        },
    }


def generate(seed: int = 0, num_tasks: int = 100, difficulty: Difficulty = "medium") -> Dataset:
    check_options(seed, num_tasks, difficulty)
    rng = Random(f"clinic {seed}")
    slots = _generate_slots(rng)
    patients = [_generate_patient(rng, index) for index in range(num_tasks)]

    def generate_tasks(callers: list[Patient]) -> Iterator[Json]:
        return (_generate_task(rng, patient, slots, difficulty) for patient in callers)

    tasks, splits = split_tasks(patients, num_tasks, generate_tasks)
    db = {
        "patients": {patient["patient_id"]: patient for patient in patients},
        "slots": {slot["slot_id"]: slot for slot in slots},
    }
    policy = resource(__package__, "data/policy.md")
    return pack(DOMAIN, db=db, tasks=tasks, splits=splits, policy=policy, seed=seed, difficulty=difficulty)
