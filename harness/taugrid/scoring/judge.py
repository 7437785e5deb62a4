"""Evaluate a task's natural-language assertions with a judge model."""

import asyncio
from collections.abc import Iterator, Sequence

from pydantic import BaseModel, Field

from taugrid.models.arguments import DEFAULT_REQUEST_TIMEOUT, ModelArguments, add_default_temperature
from taugrid.models.model import Model, create_model
from taugrid.models.probe import probe_model
from taugrid.models.provider import ContextOverflowError
from taugrid.schema.episode import GRADED_ENDINGS, Check, Episode
from taugrid.schema.messages import Message, Result, Turn, Usage, system
from taugrid.schema.results import Results
from taugrid.scoring.checks import compute_rewards, describe_call
from taugrid.scoring.verdicts import Verdict, parse_verdicts
from taugrid.util.errors import Outage
from taugrid.util.http import HttpClient
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.dataset import render_template
from taugrid_domains.kit.inputs import Json

# At temperature 0, an identical request would get the same invalid reply.
_CORRECTION = (
    "\n\nAn earlier reply was rejected: {problem}. End your reply with one valid JSON object that has one "
    "result for each statement, in the order given, and copy each statement exactly."
)
_OVERFLOW_PROBLEM = (
    "the judge model: the transcript exceeds its context window. Raise the server's context length and "
    "resume, or run `taugrid rescore` with a --judge-llm that has a larger one. The provider said: {error}"
)


def _format_turn(turn: Turn) -> str:
    calls = (
        f"{call.name} {call.text}" if call.arguments is None else describe_call(call.name, call.arguments)
        for call in turn.calls
    )
    return "\n".join(filter(None, [turn.text, *(f"[tool call] {call}" for call in calls)]))


def _format_transcript(prompts: Json, transcript: Sequence[Message]) -> str:
    # Only the prompt pulled from τ² names a model. τ² omits calls, and renders a turn with no text as None.
    is_reference_prompt = "model" in prompts
    lines = []
    for message in transcript:
        content: str | None
        if isinstance(message, Result):
            role, content = "tool", message.content
        else:
            role = "assistant" if message.side == "agent" else "user"
            content = message.text if is_reference_prompt else _format_turn(message)
        lines.append(render_template(prompts["transcript_line"], role=role, content=content))
    return "\n".join(lines)


async def _request_verdicts(
    model: Model, prompts: Json, transcript: Sequence[Message], statements: list[str]
) -> list[Verdict]:
    transcript_text = _format_transcript(prompts, transcript)
    question = render_template(prompts["user"], transcript=transcript_text, nl_assertions=statements)
    correction = ""

    async def request_once() -> list[Verdict]:
        nonlocal correction
        if correction:
            model.usage += Usage(retries={"invalid_verdict": 1})
        turn = await model.chat_until_nonempty(
            [system(prompts["system"] + correction), {"role": "user", "content": question}]
        )
        try:
            return parse_verdicts(turn.text or "", statements, transcript_text)
        except ValueError as error:
            correction = _CORRECTION.format(problem=error)
            raise Outage(f"its reply is not one verdict for each assertion: {error}") from None

    # Copy only the limits of the model's retry policy, because `request_once` counts these retries.
    return await RetryPolicy(model.retry.max_retries, model.retry.delay)(request_once)


def get_judged_checks(episode: Episode) -> list[Check]:
    """Return the checks that need a judge's verdict and affect the score of `episode`."""
    judged_checks = [check for check in episode.checks if check.component == "NL_ASSERTION" and check.scoring]
    return judged_checks if episode.ending in GRADED_ENDINGS else []


async def judge_episode(episode: Episode, model: Model, prompts: Json) -> None:
    """Add the judge's verdicts to `episode` and update its scores in place.

    If the judge is unavailable or the transcript exceeds its context window, the episode is left unscored,
    with the cause in `episode.problem`, and can be judged later.
    """
    if not (checks := get_judged_checks(episode)):
        return
    model = model.for_episode(None)
    statements = [check.subject for check in checks]
    try:
        verdicts = await _request_verdicts(
            model, prompts["nl_assertion_judge"], episode.transcript, statements
        )
    except Outage as outage:
        episode.reward, episode.verified, episode.problem = None, None, f"the judge model: {outage}"
    except ContextOverflowError as error:
        episode.reward, episode.verified, episode.problem = None, None, _OVERFLOW_PROBLEM.format(error=error)
    else:
        for check, verdict in zip(checks, verdicts, strict=True):
            check.met, check.verified, check.note = verdict.met, verdict.met, verdict.reasoning
        (episode.reward, episode.verified), episode.problem = compute_rewards(episode.checks), None
    episode.usage["judge"] = episode.usage.get("judge", Usage()) + model.usage


class JudgeSettings(BaseModel):
    judge_llm: str
    judge_llm_args: ModelArguments | None = None
    max_concurrency: int = Field(ge=1)


async def rejudge_results(results: Results, prompts: Json, settings: JudgeSettings) -> None:
    """Replace the verdicts of all scoring assertions in place.

    A judge failure leaves that episode unscored.
    """
    if not (episodes := [episode for episode in results.episodes if get_judged_checks(episode)]):
        return

    async def judge_pending_episodes(pending: Iterator[Episode], model: Model) -> None:
        for episode in pending:
            await judge_episode(episode, model, prompts)

    arguments = add_default_temperature(settings.judge_llm_args)
    async with HttpClient() as http:
        model = create_model(settings.judge_llm, arguments, http, RetryPolicy(), DEFAULT_REQUEST_TIMEOUT)
        await probe_model("judge", model.for_episode(None), [], [])
        pending = iter(episodes)
        await asyncio.gather(
            *(judge_pending_episodes(pending, model) for _ in episodes[: settings.max_concurrency])
        )
    results.info.judge_llm = settings.judge_llm
