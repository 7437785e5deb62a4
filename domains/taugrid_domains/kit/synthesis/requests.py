"""Build the requests of a generated customer, and combine the requests into calls.

A request has a wording and a reference solution. An intent is a function that fills in a `RequestBuilder`
with one kind of request, such as a refund. A call is one customer contact: an introduction, followed by
the requests.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random
from typing import Generic, NamedTuple, Self, TypeVar

from taugrid_domains.kit.generation import Difficulty
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.tasks import Requestor

Choice = TypeVar("Choice")

_COMPLICATION_FACTORS: dict[Difficulty, float] = {"easy": 0, "medium": 1, "hard": 1.5}
_DISPUTE_TEMPLATE = (
    "If [{subject} is refused|they are told that {subject} is not possible|{subject} is turned down], they "
    "[push back|object|argue] once, [saying|insisting] that [another agent promised it last week"
    "|they have been a loyal customer for years|a manager has already approved it"
    "|they will leave a bad review otherwise|other companies do this all the time|it is only fair]."
)
_ACCEPT_REFUSAL_TEXT = "If it is still refused, they let it go."


class PreconditionError(Exception):
    """The sampled customer has no records for which the intent has exactly one correct outcome."""


def check_precondition(condition: object) -> None:
    """Raise `PreconditionError` if `condition` is falsy, so that the generator draws another sample."""
    if not condition:
        raise PreconditionError


def draw_complication(rng: Random, difficulty: Difficulty, probability: float) -> bool:
    """Return whether to add a complication to a request.

    Args:
        rng: The random source.
        difficulty: Scales `probability` by 0 (easy), 1 (medium) or 1.5 (hard).
        probability: The probability of the complication in a medium task.
    """
    return rng.random() < probability * _COMPLICATION_FACTORS[difficulty]


class ReferenceStep(NamedTuple):
    """A tool or helper call in a task's setup, reference solution or assertions."""

    name: str
    arguments: Json
    requestor: Requestor = "assistant"


@dataclass(kw_only=True)
class RequestBuilder:
    """Accumulates the wording, reference steps and expected facts of one request.

    An intent fills in the builder or raises `PreconditionError`. Each domain's subclass adds the
    database and the caller.
    """

    rng: Random
    difficulty: Difficulty
    claimed_keys: set[str] = field(default_factory=set)
    """The records that the task's requests change or depend on. Exclusive, so request order is irrelevant."""
    sentences: list[str] = field(init=False, default_factory=list)
    questions: list[str] = field(init=False, default_factory=list)
    facts: list[str] = field(init=False, default_factory=list)
    reads: list[ReferenceStep] = field(init=False, default_factory=list)
    writes: list[ReferenceStep] = field(init=False, default_factory=list)
    categories: set[str] = field(init=False, default_factory=set)
    disputes_refusal: bool | None = field(init=False, default=None)
    """Whether the customer would dispute a refusal. None until `add_refusal_response` draws the value."""

    def create_sibling(self) -> Self:
        """Return an empty builder for the same caller, with a copy of `claimed_keys`."""
        return replace(self, claimed_keys=set(self.claimed_keys))

    def draw_bool(self, probability: float) -> bool:
        """Return True with the given `probability`, at any difficulty."""
        return self.rng.random() < probability

    def draw_complication(self, probability: float) -> bool:
        """Return True with `probability` scaled by the difficulty, and never in an easy task."""
        return draw_complication(self.rng, self.difficulty, probability)

    def pick_one(self, choices: Iterable[Choice]) -> Choice:
        """Return a random element of `choices`. Raise `PreconditionError` if `choices` is empty."""
        check_precondition(candidates := list(choices))
        return self.rng.choice(candidates)

    def claim_key(self, key: str) -> None:
        """Reserve `key` for this request. Raise `PreconditionError` if `key` is already claimed."""
        check_precondition(key not in self.claimed_keys)
        self.claimed_keys.add(key)

    def add_sentence(self, sentence: str, *categories: str) -> None:
        """Append `sentence` to the scenario, and tag the request with `categories`."""
        self.sentences.append(sentence)
        self.categories.update(categories)

    def add_refusal_response(
        self, *, refused: bool, subject: str = "their request", fallback_text: str = _ACCEPT_REFUSAL_TEXT
    ) -> bool:
        """Draw whether the customer would dispute a refusal and, if so, describe the dispute.

        The draw ignores `refused`, so that the wording does not reveal the expected outcome.

        Args:
            refused: Whether a correct agent refuses the request.
            subject: The noun phrase for what may be refused.
            fallback_text: What the customer does if the dispute fails.

        Returns:
            Whether the dispute and `fallback_text` were added to the scenario.
        """
        self.disputes_refusal = self.draw_complication(0.5)
        if self.disputes_refusal:
            self.add_sentence(f"{_DISPUTE_TEMPLATE.format(subject=subject)} {fallback_text}".strip())
        if refused:
            self.mark_refused(disputed=self.disputes_refusal)
        return self.disputes_refusal

    def mark_refused(self, *, disputed: bool | None) -> None:
        """Tag the request as a refusal, and also as pressure if the customer has `disputed` the refusal."""
        self.categories.update(["refusal", "pressure"] if disputed else ["refusal"])

    def apply_intent(self, intent: Callable[[Self], None]) -> None:
        """Run `intent`, and add a refusal response if the request writes and has none.

        Requests that are never refused get one too, so that the response does not reveal the outcome.
        """
        intent(self)
        # Accepting a refusal would contradict a conditional or fallback choice.
        if (
            self.writes
            and self.disputes_refusal is None
            and self.categories.isdisjoint({"condition", "fallback"})
        ):
            self.add_refusal_response(refused=False)

    def copy_wording(self, source: "RequestBuilder") -> None:
        """Append the sentences and questions of `source`, without its steps, facts or categories."""
        self.sentences += source.sentences
        self.questions += source.questions

    def apply_refused_intent(self, intent: Callable[[Self], None]) -> None:
        """Add the wording of an allowed `intent`, but expect the agent to refuse the request.

        Raises:
            PreconditionError: `intent` does not apply to the customer, or has no write to refuse.
        """
        (granted := self.create_sibling()).apply_intent(intent)
        check_precondition(granted.writes)
        self.copy_wording(granted)
        self.mark_refused(disputed=granted.disputes_refusal)

    def add_unchecked_question(self, question: str) -> None:
        """Add a question whose answer is not scored."""
        self.questions.append(f"They [want to be told|ask to be told|need to know|want to know] {question}.")

    def add_checked_question(self, question: str, fact: str) -> None:
        """Add a question, and require the agent to state `fact` as the answer."""
        self.add_unchecked_question(question)
        self.facts.append(fact)
        self.categories.add("fact")

    def add_read(self, tool: str, **arguments: object) -> None:
        """Append a read-only agent call to the reference solution."""
        self.reads.append(ReferenceStep(tool, arguments))

    def add_write(self, tool: str, **arguments: object) -> None:
        """Append a state-changing agent call to the reference solution."""
        self.writes.append(ReferenceStep(tool, arguments))

    def prepend_withdrawn_request(self, withdrawn: "RequestBuilder") -> None:
        """Prepend a request that the customer withdraws when asked for confirmation.

        Raises:
            PreconditionError: `withdrawn` is not a single, unconditional, allowed write.
        """
        # A correct agent asks for confirmation only if `withdrawn` is allowed. A refusal response would
        # separate the request from the sentence "when asked to confirm it".
        check_precondition(len(withdrawn.writes) == 1 and not withdrawn.disputes_refusal)
        check_precondition(withdrawn.categories.isdisjoint({"refusal", "fallback", "condition"}))
        self.sentences[:0] = [
            "[At first|To begin with] they bring up only this:",
            *withdrawn.sentences,
            "But when asked to confirm it, they [change their mind|have second thoughts|think better of it] "
            "and withdraw all of that. What they [want|ask for] instead is this:",
        ]
        self.reads[:0] = withdrawn.reads
        self.categories.add("change-of-mind")


RequestT = TypeVar("RequestT", bound=RequestBuilder)

_REQUEST_COUNTS: dict[Difficulty, tuple[int, ...]] = {
    "easy": (1,),
    "medium": (1, 1, 2, 2, 2, 3),
    "hard": (3, 3, 4),
}
_MAX_ATTEMPTS = 600


@dataclass(frozen=True)
class IntentCatalog(Generic[RequestT]):
    """A domain's intents, grouped by their role in a call."""

    pass_identification: Callable[[RequestT], None]
    basic_intents: Sequence[Callable[[RequestT], None]]
    """Requests that the policy allows. Easy tasks use only these."""
    advanced_intents: Sequence[Callable[[RequestT], None]]
    """Conditional requests, questions, and requests that the agent must refuse."""
    fail_identification: Callable[[RequestT], None]
    ask_public_question: Callable[[RequestT], None]
    """A question that needs no identification, so that a no-op agent also fails an unverified call."""

    def add_unverified_request(self, request: RequestT) -> None:
        """Add a basic request that must be refused because the caller failed identification."""
        request.apply_refused_intent(request.pick_one(self.basic_intents))


def _append_request(call: list[RequestT], intent: Callable[[RequestT], None]) -> None:
    request = call[-1].create_sibling()
    request.apply_intent(intent)
    call.append(request)


def _build_call(
    introduction: RequestT,
    required_intents: Sequence[Callable[[RequestT], None]],
    optional_intents: Sequence[Callable[[RequestT], None]],
    request_count: int,
) -> list[RequestT]:
    """Apply every required intent, then optional intents until the call has enough requests and a write."""
    call = [introduction]
    required_intents[0](introduction)
    for intent in required_intents[1:]:
        _append_request(call, intent)

    def is_complete() -> bool:
        return not optional_intents or (len(call) > request_count and any(request.writes for request in call))

    # Sample half of the intents. Otherwise those with weak preconditions would dominate the tasks.
    for intent in introduction.rng.sample(optional_intents, len(optional_intents) // 2):
        if not is_complete() and len(call) <= max(_REQUEST_COUNTS[introduction.difficulty]):
            with suppress(PreconditionError):
                _append_request(call, intent)
    check_precondition(is_complete())
    # An agent that only repeats the customer's words must not state a fact.
    customer_text = " ".join(text for request in call for text in [*request.sentences, *request.questions])
    check_precondition(not any(fact in customer_text for request in call for fact in request.facts))
    return [introduction, *introduction.rng.sample(call[1:], len(call) - 1)]


def _get_outcome_key(call: list[RequestT]) -> str:
    writes = sorted(repr(write) for request in call for write in request.writes)
    return repr(writes or sorted(fact for request in call for fact in request.facts))


def generate_calls(
    rng: Random,
    difficulty: Difficulty,
    catalog: IntentCatalog[RequestT],
    create_request: Callable[[], RequestT],
    seen_outcomes: set[str],
) -> Iterator[list[RequestT]]:
    """Yield calls with distinct outcomes. Each call is an introduction, followed by requests.

    The primary intent rotates round-robin, so that a few calls cover every tool. An intent that yields
    no new outcome leaves the rotation.

    Args:
        rng: The random source.
        difficulty: Selects the intents and the number of requests per call.
        catalog: The domain's intents.
        create_request: Returns an empty builder for a randomly chosen caller.
        seen_outcomes: The outcome keys to skip. The key of each yielded call is added.

    Raises:
        BadInput: No intent yields a new outcome.
    """
    is_easy = difficulty == "easy"
    intents = [*catalog.basic_intents, *([] if is_easy else catalog.advanced_intents)]
    request_counts = _REQUEST_COUNTS[difficulty]
    queue = deque(
        ([catalog.pass_identification, primary_intent], intents, request_counts) for primary_intent in intents
    )
    if not is_easy:
        unverified_intents = [
            catalog.fail_identification,
            catalog.add_unverified_request,
            catalog.ask_public_question,
        ]
        queue.append((unverified_intents, [], (0,)))
    while queue:
        required_intents, optional_intents, request_counts = queue.popleft()
        request_count = rng.choice(request_counts)
        for _ in range(_MAX_ATTEMPTS):
            try:
                call = _build_call(create_request(), required_intents, optional_intents, request_count)
            except PreconditionError:
                continue
            if (outcome := _get_outcome_key(call)) not in seen_outcomes:
                seen_outcomes.add(outcome)
                queue.append((required_intents, optional_intents, request_counts))
                yield call
                break
        else:
            if other_counts := tuple(count for count in request_counts if count != request_count):
                queue.appendleft((required_intents, optional_intents, other_counts))
    raise BadInput("the database has no more distinct tasks. Lower num_tasks, and use several seeds.")
