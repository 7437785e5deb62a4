"""Score a stored conversation by replaying its tool calls in this process."""

from dataclasses import replace
from itertools import takewhile

from taugrid.schema.editions import RULES, TRANSFER_TOOL, EditionRules
from taugrid.schema.episode import GRADED_ENDINGS, Episode, LedgerEntry
from taugrid.schema.messages import Message, Result, Turn, format_invalid_arguments_error
from taugrid.scoring.checks import compute_rewards, score_episode
from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolOutput


def _replay_transcript(
    transcript: list[Message], local_episode: LocalEpisode, rules: EditionRules
) -> tuple[list[Message], list[LedgerEntry], list[ToolOutput | None]]:
    """Execute the calls in `transcript`, and return the messages, the ledger and the tool outputs.

    The messages stop where the episode ends under `rules`, and gain tool results if `transcript` has none.
    """
    has_results = any(isinstance(message, Result) and not message.given for message in transcript)
    messages: list[Message] = []
    ledger = []
    outputs: list[ToolOutput | None] = []
    for message in (remaining := iter(transcript)):
        messages.append(message)
        if not isinstance(message, Turn) or message.given:
            continue
        for call in message.calls:
            if call.arguments is None:
                output = ToolOutput(format_invalid_arguments_error(call.text or ""), error=True)
            else:
                output = local_episode.call_tool(message.side, call.name, call.arguments)
            outputs.append(output)
            applied = int(output.applied)
            committed = (
                bool(applied) and local_episode.environment.tools[message.side][call.name].kind == "write"
            )
            ledger.append(
                LedgerEntry(
                    message.side,
                    call.name,
                    call.arguments,
                    committed=committed,
                    applied=applied,
                    error=output.error,
                )
            )
            if not has_results:
                messages.append(Result(output.content, output.error, message.side, call.name, call.id))
            if rules.transfer_ends_episode and call.name == TRANSFER_TOOL:
                results = takewhile(lambda next_message: isinstance(next_message, Result), remaining)
                return [*messages, *results], ledger, outputs
    return messages, ledger, outputs


def _copy_verdicts(episode: Episode, recorded: Episode) -> None:
    verdicts = {check.subject: check for check in recorded.checks if check.component == "NL_ASSERTION"}
    for check in episode.checks:
        if check.component == "NL_ASSERTION" and (verdict := verdicts.get(check.subject)):
            check.met, check.verified, check.note = verdict.met, verdict.met, verdict.note


def replay_episode(recorded: Episode, environment: TaskEnvironment) -> Episode:
    """Return a copy of `recorded` with recomputed checks and scores. Judged checks keep their verdicts."""
    return replay_with_outputs(recorded, environment)[0]


def replay_with_outputs(
    recorded: Episode, environment: TaskEnvironment
) -> tuple[Episode, list[ToolOutput | None]]:
    """Return the result of `replay_episode`, and the output of each ledger entry (None if not executed)."""
    episode = replace(recorded, usage=dict(recorded.usage))
    rules = RULES[environment.executor.rules.edition]
    local_episode = LocalEpisode(environment)
    outputs: list[ToolOutput | None] = []
    if recorded.ledger:  # Only the ledger records which calls a fault dropped or duplicated.
        for entry in recorded.ledger:
            outputs.append(None)
            for _ in range(entry.applied):
                outputs[-1] = local_episode.call_tool(entry.side, entry.tool, entry.arguments or {})
    else:
        episode.transcript, episode.ledger, outputs = _replay_transcript(
            recorded.transcript, local_episode, rules
        )
    outcome = local_episode.compute_outcome()
    score_episode(episode, environment.task, rules, outcome, outcome.idle, solo=environment.solo)
    _copy_verdicts(episode, recorded)
    if episode.ending in GRADED_ENDINGS:
        (episode.reward, episode.verified), episode.problem = compute_rewards(episode.checks), None
    return episode, outputs
