"""Sources with episodes of several domains. Task ids may collide, so each is prefixed as DOMAIN/ID."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from taugrid.schema.results import Results, ResultStream, RunInfo
from taugrid_domains.kit.inputs import BadInput

_POOLED_LABEL = "pools the tasks of several domains"


def get_pooled_domains(results: ResultStream) -> list[str]:
    """Return the domains of a source that has several, or an empty list."""
    if _POOLED_LABEL not in results.info.labels:
        return []
    return sorted({task_id.partition("/")[0] for task_id in results.tasks if "/" in task_id})


def pool_domains(results_by_domain: Mapping[str, Results]) -> Results:
    """Merge the results of several domains. The results of a single domain are returned unchanged."""
    first, *others = results_by_domain.values()
    if not others:
        return first
    labels = [
        f"{domain}: {label}" for domain, results in results_by_domain.items() for label in results.info.labels
    ]
    info: RunInfo = replace(
        first.info,
        dataset=None,
        domain=None,
        policy=None,
        trials=max(results.info.trials for results in results_by_domain.values()),
        labels=[_POOLED_LABEL, *labels],
        settings=first.info.settings | {"dataset": None},
    )
    pooled = Results(first.source, info, tasks := {}, [])
    for domain, results in results_by_domain.items():
        for task_id, task in results.tasks.items():
            tasks[f"{domain}/{task_id}"] = task.model_copy(update={"id": f"{domain}/{task_id}"})
        pooled.episodes += [
            replace(episode, task_id=f"{domain}/{episode.task_id}") for episode in results.episodes
        ]
    return pooled


def select_domain(results: ResultStream, domain: str) -> Results:
    """Return the part of a pooled source that belongs to `domain`, with its original task ids."""
    if domain not in (domains := get_pooled_domains(results)):
        raise BadInput(
            f"{results.source} has no episodes of the {domain} domain. "
            f"Set --dataset to one of: {', '.join(domains)}."
        )
    prefix = f"{domain}/"
    tasks = {
        task_id.removeprefix(prefix): task.model_copy(update={"id": task_id.removeprefix(prefix)})
        for task_id, task in results.tasks.items()
        if task_id.startswith(prefix)
    }
    episodes = [
        replace(episode, task_id=episode.task_id.removeprefix(prefix))
        for episode in results.episodes
        if episode.task_id.startswith(prefix)
    ]
    name = domain.removesuffix("-workflow")
    info = replace(
        results.info,
        dataset=f"tau2-{name}",
        domain=name,
        trials=max(Counter(episode.task_id for episode in episodes).values(), default=1),
        labels=[label.partition(": ")[2] for label in results.info.labels if label.startswith(f"{domain}: ")],
        settings=results.info.settings | {"dataset": f"tau2-{name}"},
    )
    return Results(results.source, info, tasks, episodes)
