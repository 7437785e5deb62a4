"""The causes of failure, and the types that describe a diagnosed episode."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from taugrid.diagnosis.calls import RecordedCall
from taugrid.util.formatting import CUSTOMER_ID_FIELDS, truncate_text
from taugrid_domains.kit.diff import Difference
from taugrid_domains.kit.inputs import Json

Cause = Literal[
    "wrong_argument",
    "wrong_write",
    "unwanted_write",
    "missing_write",
    "refused_write",
    "wrong_order",
    "unsent_call",
    "doubled_write",
    "early_transfer",
    "missing_action",
    "missing_user_step",
    "missing_fact",
    "judged_check",
    "user_hung_up",
    "leaked_stop",
    "unrecovered_fault",
    "loop",
    "limit",
    "overflow",
    "no_reply",
    "crash",
    "scoring_bug",
    "unexplained",
]

CAUSES: dict[Cause, str] = {
    "wrong_argument": "The right tool was called with a wrong value.",
    "wrong_write": "A record that had to change was changed with the wrong tool.",
    "unwanted_write": "A change was made that the task does not require.",
    "missing_write": "A required change was never tried.",
    "refused_write": "A required change was tried with the right values, and the tool refused it.",
    "wrong_order": "The right changes were made to a record in the wrong order.",
    "unsent_call": "A required call was written into a message, and so never ran.",
    "doubled_write": "A change was applied more often than it should be.",
    "early_transfer": "The customer was transferred to a human with required changes not made.",
    "missing_action": "A required call that changes nothing, such as a transfer, was not made.",
    "missing_user_step": "The user never took a required step, whether or not the agent asked.",
    "missing_fact": "The agent did not state a required fact.",
    "judged_check": "The judge found a required statement unmet.",
    "user_hung_up": "The user agreed and hung up in one turn, so the agent could not act.",
    "leaked_stop": "A stop marker inside the user's reasoning ended the episode.",
    "unrecovered_fault": "An injected fault failed a call, and the caller did not recover.",
    "loop": "The same call or message was repeated until a limit ended the episode.",
    "limit": "The step, error or time limit ended the episode.",
    "overflow": "The conversation exceeded the agent's or the user model's context.",
    "no_reply": "The agent's reply was empty, was cut off or never came.",
    "crash": "A side raised an error or broke the protocol.",
    "scoring_bug": "The episode fails only because of a known bug in the official score.",
    "unexplained": "The source does not show why the episode failed.",
}


class Explanation(NamedTuple):
    """The cause and location of a failure. See `Diagnosis` for the fields."""

    cause: Cause
    sentence: str
    position: int | None = None
    call_index: int | None = None

    @classmethod
    def from_call(cls, call: RecordedCall, cause: Cause, sentence: str) -> Self:
        return cls(cause, sentence, call.position, call.number)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Why one episode failed."""

    task_id: str
    trial: int
    cause: Cause
    sentence: str
    """A description of the failure, with the tools and values involved."""
    position: int | None
    """The transcript index of the first wrong turn, or None if the failure is an omission."""
    call: int | None
    """The index of the wrong call in that turn, or None if the turn's text was wrong."""
    differences: list[Difference]


def get_target_id(arguments: Json | None) -> str | None:
    """Return the id of the record that a call targets. For a new record, this is the customer's id."""
    ids = {name: value for name, value in (arguments or {}).items() if name.endswith("_id") or name == "id"}
    names = [name for name, value in ids.items() if isinstance(value, str) and "payment" not in name]
    ranked_names = sorted(names, key=lambda name: (name in CUSTOMER_ID_FIELDS, name))
    return ids[ranked_names[0]] if ranked_names else None


def format_call(tool: str, arguments: Json | None) -> str:
    """Format a call as its tool name and target id, such as "cancel_order on #W1"."""
    target_id = get_target_id(arguments)
    return truncate_text(f"{tool} on {target_id}" if target_id else tool)
