"""Requesting the reviews that are not yet cached from a model."""

import asyncio
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import orjson
from pydantic import BaseModel, Field, ValidationError
from tqdm import tqdm

from taugrid.diagnosis.review import prompts
from taugrid.diagnosis.review.labels import TaskLabel, Verdict
from taugrid.diagnosis.review.prompts import build_review_inputs
from taugrid.diagnosis.review.store import ReviewRow, ReviewStore, compute_digest, open_reviews
from taugrid.models.arguments import (
    DEFAULT_REQUEST_TIMEOUT,
    ModelArguments,
    RequestOptions,
    add_default_temperature,
)
from taugrid.models.model import Model, create_model
from taugrid.models.probe import probe_model
from taugrid.models.provider import ContextOverflowError, RequestRejectedError
from taugrid.schema.messages import Usage, system
from taugrid.schema.results import Results
from taugrid.util.errors import Outage
from taugrid.util.http import HttpClient
from taugrid.util.redaction import redact_secrets, remove_secrets
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import Json, format_validation_error

_MAX_ATTEMPTS = 2
_MAX_CONSECUTIVE_OUTAGES = 6
_REQUEST_SPECIFIC_STATUSES = (400, 413, 422)
_JSON_OBJECT_START = re.compile(r'\{\s*"')


class ReviewSettings(BaseModel):
    """The reviewing model, its arguments and the number of concurrent requests."""

    llm: str = Field(min_length=1)
    llm_args: ModelArguments | None = None
    max_concurrency: int = Field(8, ge=1)

    @property
    def arguments(self) -> Json:
        return add_default_temperature(self.llm_args)

    @property
    def cache_key(self) -> str:
        """The cache key: a digest of model, arguments and prompts, without secrets, prices or timeouts."""
        relevant_arguments = {
            name: value for name, value in self.arguments.items() if name not in RequestOptions.model_fields
        }
        identity = [self.llm, remove_secrets(relevant_arguments), prompts.CONVERSATION, prompts.TASK]
        return compute_digest(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS).decode())


@dataclass(frozen=True)
class _ReviewRequest:
    prompt: str
    material: str
    label_type: type[BaseModel]


@dataclass
class ReviewStats:
    """The work done by one call of `review_results`."""

    cached: int
    asked: int = 0
    usage: Usage | None = None
    outage: str | None = None
    """The outage that stopped the review early, if any."""


def _parse_labels(text: str, label_type: type[BaseModel]) -> BaseModel:
    """Return the last valid `label_type` object in `text`, since a model may draft or quote others first.

    Raises:
        ValueError: There is none. The message is sent to the model, as part of the retry prompt.
    """
    candidates, problem, end = [], "it holds no JSON object", 0
    while start := _JSON_OBJECT_START.search(text, end):
        end = start.end()
        try:
            content, end = json.JSONDecoder().raw_decode(text, start.start())
            candidates.append(label_type.model_validate_json(json.dumps(content)))
        except ValidationError as error:
            problem = format_validation_error(error)
        except (ValueError, RecursionError):
            problem = "its JSON is broken"
    if not candidates:
        raise ValueError(problem)
    return candidates[-1]


async def _request_labels(
    model: Model, request: _ReviewRequest, arguments: Json
) -> tuple[str | None, str | None]:
    """Return `(labels as JSON, None)`, or `(None, the reason for the failure)`."""
    messages = [system(request.prompt), {"role": "user", "content": request.material}]
    for _ in range(_MAX_ATTEMPTS):
        try:
            turn = await model.chat(messages)
        except ContextOverflowError:
            return None, "the conversation does not fit the reviewer's context"
        reply = redact_secrets(turn.text or "", arguments)
        try:
            return _parse_labels(reply, request.label_type).model_dump_json(), None
        except ValueError as error:
            problem = "it was cut off" if turn.cut_off else str(error)
        messages += [
            {"role": "assistant", "content": reply or "(nothing)"},
            {"role": "user", "content": prompts.AGAIN.format(problem=problem)},
        ]
    return None, f"the reply is unreadable: {problem}"


def _build_requests(results: Results) -> dict[str, _ReviewRequest]:
    """Key the requests by a digest of their material, so that identical conversations are reviewed once."""
    tasks, conversations = build_review_inputs(results)
    requests = [_ReviewRequest(prompts.CONVERSATION, material, Verdict) for _, material in conversations]
    requests += [_ReviewRequest(prompts.TASK, material, TaskLabel) for material in tasks.values()]
    return {compute_digest(request.material): request for request in requests}


async def _review_pending(
    pending: dict[str, _ReviewRequest],
    model: Model,
    settings: ReviewSettings,
    store: ReviewStore,
    stats: ReviewStats,
) -> None:
    consecutive_outages, reviewer, arguments = 0, settings.cache_key, settings.arguments

    async def process_queue(queue: Iterator[tuple[str, _ReviewRequest]]) -> None:
        nonlocal consecutive_outages
        for subject, request in queue:
            try:
                labels, problem = await _request_labels(model, request, arguments)
                consecutive_outages = 0
            except Outage as outage:
                labels, problem = None, redact_secrets(f"the reviewer did not answer: {outage}", arguments)
                # A rejection that is specific to this request must not stop the others.
                consecutive_outages += not (
                    isinstance(outage, RequestRejectedError) and outage.status in _REQUEST_SPECIFIC_STATUSES
                )
                stats.outage = problem if consecutive_outages >= _MAX_CONSECUTIVE_OUTAGES else stats.outage
            row = ReviewRow(
                reviewer=reviewer, subject=subject, model=model.name, labels=labels, problem=problem
            )
            await asyncio.to_thread(store.save_review, row)
            stats.asked += 1
            progress_bar.update()
            if stats.outage:
                return

    queue = iter(pending.items())
    with tqdm(total=len(pending), desc="Reviewing", leave=False, disable=None) as progress_bar:
        await asyncio.gather(
            *(process_queue(queue) for _ in range(min(settings.max_concurrency, len(pending))))
        )


async def review_results(results: Results, settings: ReviewSettings) -> ReviewStats:
    """Review each conversation and task that has no cached labels, and store each review as it arrives.

    Raises:
        BadInput: The model is misconfigured or unreachable.
    """
    requests = _build_requests(results)
    with open_reviews(write=True) as store:
        cached_subjects = {row.subject for row in store.list_reviews(settings.cache_key) if row.labels}
        pending = {
            subject: request for subject, request in requests.items() if subject not in cached_subjects
        }
        stats = ReviewStats(cached=len(requests) - len(pending))
        if not pending:
            return stats
        async with HttpClient() as http:
            model = create_model(
                settings.llm, settings.arguments, http, RetryPolicy(), DEFAULT_REQUEST_TIMEOUT
            )
            await probe_model("judge", model, [], model_flag="--llm", description="reviewing model")
            await _review_pending(pending, model, settings, store, stats)
    stats.usage = model.usage
    return stats
