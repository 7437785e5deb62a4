"""How the conversation and its scoring differ between editions."""

from dataclasses import dataclass

from taugrid_domains.kit.editions import Edition

STOP = "###STOP###"
TRANSFER_TOOL = "transfer_to_human_agents"


@dataclass(frozen=True)
class EditionRules:
    """The conversation, scoring and request rules of an edition. The defaults are the fresh edition's."""

    max_steps: int = 200
    max_errors: int | None = 10
    counts_agent_turns_only: bool = False
    """Otherwise each turn of either side is a step, and so is each batch of calls."""
    limits_override_stop: bool = False
    stop_markers: tuple[str, ...] = (STOP, "###TRANSFER###", "###OUT-OF-SCOPE###")
    transfer_ends_episode: bool = False
    first_call_only: bool = False
    agent_sees_greeting: bool = True
    undelivered_text_counts: bool = False
    """Whether the greeting, and text beside a call, can state a required fact."""
    loose_checks: bool = False
    """Whether the official score matches facts as substrings, and actions whoever made them."""

    seed: int = 300
    seeds_models: bool = True
    user_temperature: float | None = 0.0
    tool_choice: str | None = "auto"
    scenario_has_headings: bool = True
    arguments_resent_as_written: bool = False
    calls_repeat_name: bool = False
    results_repeat_name: bool = False


RULES: dict[Edition, EditionRules] = {
    "fresh": EditionRules(),
    "tau2": EditionRules(
        limits_override_stop=True, undelivered_text_counts=True, loose_checks=True, calls_repeat_name=True
    ),
    "tau1": EditionRules(
        max_steps=30,
        max_errors=None,
        counts_agent_turns_only=True,
        stop_markers=(STOP,),
        transfer_ends_episode=True,
        first_call_only=True,
        agent_sees_greeting=False,
        loose_checks=True,
        seed=10,
        seeds_models=False,
        user_temperature=None,
        tool_choice=None,
        scenario_has_headings=False,
        arguments_resent_as_written=True,
        results_repeat_name=True,
    ),
}
