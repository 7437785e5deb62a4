"""The description of a plan that a run stores, and that a resume is compared with."""

from importlib import metadata

from taugrid.models.discovery import find_endpoint
from taugrid.runner.model_config import ModelConfig, list_unset_settings
from taugrid.runner.plan import RunPlan
from taugrid.schema.results import RunInfo
from taugrid.util.hashing import compute_fingerprint
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.registry import load_domain


def _list_labels(plan: RunPlan) -> list[str]:
    settings, personas = plan.settings, ", ".join(plan.participants.personas)
    labels = (
        plan.agent.label,
        plan.user and plan.user.label,
        getattr(plan.dataset.manifest, "modified", None) and "dataset differs from the official one",
        settings.tasks and "own tasks",
        (settings.policy or settings.policy_text) and "own policy",
        personas and f"persona: {personas}",
    )
    return [str(label) for label in labels if label]


def _compute_fingerprints(plan: RunPlan) -> Json:
    command = plan.participants.command
    optional_content = {
        "examples": plan.examples,
        "agent": plan.agent.source,
        "agent_command": command and command.argv,
    }
    return {
        "tasks": compute_fingerprint(list(plan.task_json.values())),
        "policy": compute_fingerprint(plan.policy),
        "data": plan.dataset.fingerprint,
        "prompts": compute_fingerprint(plan.dataset.declared_prompts),
        **{name: compute_fingerprint(content) for name, content in optional_content.items() if content},
    }


def _build_effective_settings(plan: RunPlan) -> Json:
    """Return the settings that scores depend on."""
    participants, limits = plan.participants, plan.limits
    optional_settings = {
        "persona": ", ".join(participants.personas),
        "context_budget": plan.agent.uses_context_budget and participants.context_budget,
        "idle_timeout": plan.agent.external and participants.idle_timeout,
        "agent_program": participants.command and participants.command.program,
    }
    return {
        "dataset": plan.dataset.name,
        "agent": participants.agent_name,
        "user": participants.user_name,
        **{f"{role}_llm": model.name for role, model in plan.models.items()},
        **{
            f"{role}_llm_args": model.get_recorded_arguments(operational=False)
            for role, model in plan.models.items()
        },
        **{f"{role}_adapter": adapter for role, adapter in plan.adapters.items()},
        **{name: value for name, value in optional_settings.items() if value},
        "seed": plan.seed,
        "max_steps": limits.max_steps,
        "max_errors": limits.max_errors,
        "max_faults": limits.max_faults,
        "timeout": limits.timeout,
        "enforce_communication_protocol": not limits.text_beside_calls_allowed,
        "faults": plan.faults.to_json() if plan.faults.rules else None,
        "transport": plan.settings.transport,
        "num_tasks": len(plan.tasks),
        "fingerprints": _compute_fingerprints(plan),
    }


def _get_operational_arguments(model: ModelConfig) -> Json:
    """Return the operational arguments, with the effective endpoint as `api_base` and no credential."""
    arguments = {name: value for name, value in model.arguments.items() if name != "base_url"}
    if endpoint := find_endpoint(model.name, model.connection):
        arguments["api_base"] = endpoint.strip()
    return ModelConfig(model.name, arguments).get_recorded_arguments(operational=True)


def build_run_info(plan: RunPlan) -> RunInfo:
    dataset = plan.dataset
    model_names = {role: model.name for role, model in plan.models.items()}
    return RunInfo(
        dataset=dataset.name,
        domain=dataset.domain,
        edition=dataset.edition,
        origin=dataset.origin,
        trials=plan.settings.num_trials,
        agent=plan.participants.agent_name,
        user=plan.participants.user_name,
        agent_llm=model_names.get("agent"),
        user_llm=model_names.get("user"),
        judge_llm=model_names.get("judge"),
        solo=plan.agent.solo,
        labels=_list_labels(plan),
        policy=plan.policy,
        settings=_build_effective_settings(plan),
        operation={
            "version": metadata.version("taugrid"),
            "domain_revision": load_domain(dataset.domain).revision,
            "max_concurrency": plan.concurrency,
            **{f"{role}_llm_args": _get_operational_arguments(model) for role, model in plan.models.items()},
        },
        unset_settings=list_unset_settings(plan.settings, plan.models),
        vllm={
            role: options
            for role, options in plan.vllm_options.items()
            # The user's model is also the default judge.
            if role in model_names or model_names.get("judge") == getattr(plan.settings, f"{role}_llm")
        },
    )
