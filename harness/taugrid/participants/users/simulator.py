"""The users that a model simulates: llm, react, verify and reflection."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson

from taugrid.models.model import Model
from taugrid.participants.base import ParticipantContext, View
from taugrid.participants.prompting import add_reasoning, split_at_thought
from taugrid.schema.messages import Turn, Usage, system
from taugrid.util.errors import Outage
from taugrid_domains.kit.dataset import render_template
from taugrid_domains.kit.inputs import Json

_MAX_REACT_ATTEMPTS = 3
_RESPONSE_LABEL = re.compile(r"\*{0,2}User Response\*{0,2}:\*{0,2}", re.IGNORECASE)


def format_scenario(context: ParticipantContext) -> str:
    scenario = context.task.user_scenario
    return str(scenario if context.rules.scenario_has_headings or scenario.persona else scenario.instructions)


def build_user_prompt(context: ParticipantContext, strategy: str = "llm") -> str:
    prompts = context.dataset.prompts["user"]
    for name in (strategy, "llm"):
        if "system" in prompts.get(name, {}):  # τ¹'s layout.
            return render_template(prompts[name]["system"], instruction=format_scenario(context))
    has_tools = context.dataset.get_schemas("user", context.task)
    guidelines = prompts["guidelines_with_tools" if has_tools else "guidelines"].replace(
        "<PERSONA_GUIDELINES>", ""
    )
    return render_template(
        prompts["system"],
        global_user_sim_guidelines_with_persona=guidelines,
        instructions=format_scenario(context),
    )


def _get_undelivered_text(view: View) -> str | None:
    """Return the user's latest text beside a tool call, if the agent has not replied since."""
    for message in reversed(view.messages):
        if isinstance(message, Turn) and message.has_text:
            return message.text if message.calls else None
    return None


@dataclass(frozen=True)
class UserSimulator:
    model: Model
    prompt: str

    async def reply(self, view: View) -> Turn:
        return await self.generate_draft(view, view.chat())

    async def generate_draft(self, view: View, chat: Sequence[Json]) -> Turn:
        tool_choice = view.rules.tool_choice if view.tools else None
        return await self.model.chat_until_nonempty(
            [system(self.prompt), *chat],
            view.tools,
            default_text=_get_undelivered_text(view),
            tool_choice=tool_choice,
        )


def build_redraft_messages(draft: str, note: str) -> list[Json]:
    """Return the chat messages that request a new version of `draft`."""
    return [{"role": "assistant", "content": draft}, {"role": "user", "content": note}]


def create_user_simulator(context: ParticipantContext) -> UserSimulator:
    return UserSimulator(context.model, build_user_prompt(context))


def _split_response(reply: str, stop_markers: Sequence[str]) -> tuple[str, list[str]]:
    """Return the response, which may be empty, and the thoughts around it."""
    *before, rest = _RESPONSE_LABEL.split(reply)
    response, after = split_at_thought(rest)
    thought, _, last_line = after.rstrip().rpartition("\n")
    if not response and last_line.strip() in stop_markers:  # The prompt puts a marker on its own line.
        return last_line.strip(), [*before, thought]
    return response, [*before, after]


@dataclass(frozen=True)
class ReactUser:
    simulator: UserSimulator
    reminder: str

    async def reply(self, view: View) -> Turn:
        chat = view.chat(
            replace(message, text=message.raw) if isinstance(message, Turn) and message.raw else message
            for message in view.messages
        )
        usage = Usage()
        for _ in range(_MAX_REACT_ATTEMPTS):
            draft = await self.simulator.generate_draft(view, chat)
            usage += draft.usage or Usage()
            response, thoughts = _split_response(draft.text or "", view.rules.stop_markers)
            if response or draft.calls:
                turn = replace(draft, text=response or None, raw=draft.text, usage=usage)
                add_reasoning(turn, *thoughts)
                return turn
            chat = [*chat, *build_redraft_messages(draft.text or "", self.reminder)]
        raise Outage('it wrote only thoughts, with no "User Response:"', permanent=True)


def create_react_user(context: ParticipantContext) -> ReactUser:
    prompts = context.dataset.prompts["user"]["react"]
    prompt = build_user_prompt(context, "react")
    if "system" not in prompts:
        prompt += f"\n\n{prompts['format']}"
    return ReactUser(UserSimulator(context.model, prompt), prompts["unreadable"])


class VerifyingUser:
    """Regenerates a draft that fails verification. With `reflects`, it first generates a critique."""

    def __init__(self, context: ParticipantContext, *, reflects: bool) -> None:
        strategy = "reflection" if reflects else "verify"
        self._reflects = reflects
        self._simulator = UserSimulator(context.model, build_user_prompt(context, strategy))
        self._prompts: Json = context.dataset.prompts["user"][strategy]
        self._usage = Usage()

    async def reply(self, view: View) -> Turn:
        self._usage = Usage()
        chat = view.chat()
        drafts: list[Turn] = []
        while True:
            selected = self._add_usage(await self._simulator.generate_draft(view, chat))
            drafts.append(selected)
            if selected.calls or "true" in (await self._query_model("verify", chat, selected)).lower():
                break
            if len(drafts) >= self._prompts["max_attempts"]:
                selected = drafts[0] if self._reflects else selected
                break
            chat = [*chat, *await self._build_feedback(chat, selected)]
        add_reasoning(selected, *(f"Not sent: {draft.text}" for draft in drafts if draft is not selected))
        selected.usage = self._usage
        return selected

    async def _build_feedback(self, chat: list[Json], draft: Turn) -> list[Json]:
        critique = await self._query_model("reflect", chat, draft) if self._reflects else ""
        advice = critique.rpartition("Response:")[2].strip() or critique
        if "system" in self._prompts:  # τ¹'s layout. Its user samples, so the same request gives a new draft.
            return [{"role": "user", "content": advice}] if advice else []
        return build_redraft_messages(
            draft.text or "", render_template(self._prompts["redraft"], advice=advice)
        )

    async def _query_model(self, prompt_name: str, chat: list[Json], draft: Turn) -> str:
        transcript = "\n".join(map(self._format_transcript_line, [system(self._simulator.prompt), *chat]))
        content = render_template(self._prompts[prompt_name], transcript=transcript, response=draft.text)
        turn = await self._simulator.model.chat_until_nonempty([{"role": "user", "content": content}])
        return self._add_usage(turn).text or ""

    def _format_transcript_line(self, entry: Json) -> str:
        calls = [call["function"] for call in entry.get("tool_calls", [])]
        content = orjson.dumps(calls).decode() if calls else entry.get("content")
        label = self._prompts["labels"][entry["role"]]
        return render_template(self._prompts["transcript_line"], label=label, content=content)

    def _add_usage(self, turn: Turn) -> Turn:
        self._usage += turn.usage or Usage()
        return turn


def create_verify_user(context: ParticipantContext) -> VerifyingUser:
    return VerifyingUser(context, reflects=False)


def create_reflection_user(context: ParticipantContext) -> VerifyingUser:
    return VerifyingUser(context, reflects=True)
