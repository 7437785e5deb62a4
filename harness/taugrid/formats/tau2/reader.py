"""Read τ² 0.x and 1.0 results: one file, a header with a directory of simulations, or simulations alone."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field

from taugrid.formats import extension
from taugrid.formats.files import SIMULATIONS_DIRECTORY, find_json_files, read_json_file
from taugrid.formats.inference import TAU_2_0_PREFIX, get_planned_tasks, infer_domain
from taugrid.formats.tau2.simulation import Simulation
from taugrid.formats.trials import collect_trials, get_trial
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Result
from taugrid.schema.results import AGENT_NAMES, USER_NAMES, Results, RunInfo, create_placeholder_task
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.dataset import TaskFile
from taugrid_domains.kit.inputs import BadInput, Json, wrap_validation_errors
from taugrid_domains.kit.registry import list_domain_names, load_domain
from taugrid_domains.kit.tasks import Component, Task

_SOLO_STOP_TOOL = "done"


def _find_known_tools(episode: Episode, task: Task) -> Iterator[str]:
    """Yield the tools that the domain certainly has. A failed call may be to a tool that does not exist."""
    yield from (action.name for action in task.actions)
    yield from (check.subject.partition(" ")[0] for check in episode.checks if check.component == "ACTION")
    yield from (
        message.tool for message in episode.transcript if isinstance(message, Result) and not message.error
    )


def _infer_simulation_domain(results: Results, policy: str | None) -> str | None:
    tool_sets = {
        frozenset(_find_known_tools(episode, results.tasks[episode.task_id])) - {"", _SOLO_STOP_TOOL}
        for episode in results.episodes
    }
    domain_tools = {name: load_domain(name).get_tool_kinds().keys() for name in list_domain_names()}
    candidates = [{name for name in domain_tools if tools <= domain_tools[name]} for tools in tool_sets]
    if not (candidates and all(candidates)):
        return None
    if not set.intersection(*candidates):
        raise BadInput(
            f"{results.source} has simulations of several domains, whose task ids may collide. "
            "Save each domain's simulations separately."
        )
    hint = (policy or "").lstrip().partition("\n")[0] or Path(results.source).name
    return infer_domain(set().union(*tool_sets), hint)


class _ParticipantInfo(BaseModel):
    implementation: str = ""
    llm: str | None = None
    llm_args: Json | None = None


class _Environment(BaseModel):
    domain_name: str
    policy: str | None = None


class _Info(BaseModel):
    git_commit: str | None = None
    num_trials: int = Field(default=1, ge=0, lt=2**31)
    seed: int | None = None
    max_steps: int | None = None
    max_errors: int | None = None
    agent_info: _ParticipantInfo = _ParticipantInfo()
    user_info: _ParticipantInfo = _ParticipantInfo()
    environment_info: _Environment | None = None
    language: str | None = None
    """Only τ-bench 2.0 sets it. Its files have no version number."""

    def to_run_info(self) -> RunInfo:
        agent, user = self.agent_info, self.user_info
        environment = self.environment_info or _Environment(domain_name="")
        domain = environment.domain_name.removesuffix("-workflow") or None
        dataset = domain and f"tau2-{domain}"
        if self.language:
            dataset = f"{TAU_2_0_PREFIX}{domain or 'unknown'}-{self.language}"
        solo = user.implementation == "dummy_user" or "solo" in agent.implementation.split("_")
        label_conditions = {
            "sees the answer": "gt" in agent.implementation.split("_"),
            "solo, no user": solo,
            "τ-bench 2.0: recorded rewards only, not comparable with τ² 1.0": self.language,
        }
        info = RunInfo(
            dataset=dataset,
            domain=domain,
            edition="tau2",
            trials=self.num_trials,
            agent=AGENT_NAMES.get(agent.implementation, agent.implementation or None),
            user=USER_NAMES.get(user.implementation, user.implementation or None),
            agent_llm=agent.llm,
            user_llm=None if solo else user.llm,
            solo=solo,
            labels=[label for label, applies in label_conditions.items() if applies],
            policy=environment.policy,
            operation={"format": "tau2", "git_commit": self.git_commit},
        )
        info.settings = {
            **{name: getattr(info, name) for name in ("dataset", "agent", "user", "agent_llm", "user_llm")},
            "agent_llm_args": remove_secrets(agent.llm_args),
            "user_llm_args": None if solo else remove_secrets(user.llm_args),
            **self.model_dump(include={"seed", "max_steps", "max_errors"}),
        }
        return info


class _IndexEntry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str


class _ResultsFile(BaseModel):
    info: _Info | None = None
    tasks: list[Any] | None = None
    simulations: list[Any] | None = None
    simulation_index: list[_IndexEntry] | None = None
    taugrid: Json | None = None


def _find_simulation_files(path: Path, index: list[_IndexEntry]) -> dict[str, Path | None]:
    """Map simulation ids to files, in index order. An indexed simulation without a file maps to None."""
    directory = path.parent / SIMULATIONS_DIRECTORY
    if index and not directory.is_dir():
        raise BadInput(
            f"{path} stores its {len(index)} episodes in {directory}, which is missing. "
            "Copy that directory too."
        )
    files = {file.name.removesuffix(".gz").removesuffix(".json"): file for file in find_json_files(directory)}
    return dict.fromkeys(entry.id for entry in index) | files


def is_simulation(record: Json) -> bool:
    return (
        "traj" not in record
        and "task_id" in record
        and bool(record.keys() & {"termination_reason", "messages"})
    )


def _build_placeholder(simulation: Simulation) -> Task:
    basis = simulation.reward_info.reward_basis if simulation.reward_info else None
    return create_placeholder_task(
        simulation.task_id, basis if set(basis or ()) <= set(get_args(Component)) else None
    )


def _complete_header(header: _Info, results: Results, simulations: list[Simulation]) -> _Info:
    """Return `header` with what it lacks inferred from `simulations`, a sample of those in `results`."""
    policy = next((simulation.policy for simulation in simulations if simulation.policy), None)
    language = next(
        (simulation.language_context.language for simulation in simulations if simulation.language_context),
        None,
    )
    environment, user = header.environment_info, header.user_info
    if environment is None:
        environment = _Environment(domain_name=_infer_simulation_domain(results, policy) or "")
        sides = {message.side for episode in results.episodes for message in episode.transcript}
        if sides == {"agent"} and any(episode.ending == "agent_stop" for episode in results.episodes):
            user = _ParticipantInfo(implementation="dummy_user")
    environment = environment.model_copy(update={"policy": environment.policy or policy})
    return header.model_copy(
        update={"environment_info": environment, "user_info": user, "language": header.language or language}
    )


def _build_results(header: _ResultsFile, records: Iterable[tuple[str, object]], path: Path) -> Results:
    tasks = TaskFile(header.tasks or [], str(path))
    placeholders: dict[str, Task] = {}
    episodes, record_ids = [], []
    samples: dict[tuple[bool, bool], Simulation] = {}
    for location, record in records:
        with wrap_validation_errors(location):
            simulation = Simulation.model_validate(record)
            task = tasks.get(simulation.task_id) or _build_placeholder(simulation)
            episodes.append(episode := simulation.to_episode(task, get_trial(simulation.trial)))
        record_ids.append(simulation.id)
        samples.setdefault((bool(simulation.policy), bool(simulation.language_context)), simulation)
        # A simulation that ended early records no reward basis.
        if task.id not in tasks and (task.evaluation_criteria or task.id not in placeholders):
            placeholders[episode.task_id] = task.model_copy(update={"id": episode.task_id})
    trials = collect_trials(episodes, record_ids)
    known_tasks = {**tasks, **placeholders} if placeholders else tasks
    results = Results(str(path), RunInfo(), get_planned_tasks(known_tasks, episodes), trials.episodes)
    with wrap_validation_errors(f"{path}, read as τ² results"):
        results.info = info = (
            extension.unpack_run(header.taugrid)
            if header.taugrid
            else _complete_header(header.info or _Info(), results, list(samples.values())).to_run_info()
        )
    info.trials = max(info.trials, trials.trial_count)
    info.labels = list(dict.fromkeys(info.labels + trials.labels))
    if not (header.tasks or (header.info and header.info.environment_info)):
        info.labels.append("no header, so the planned tasks and the models are unknown")
    return results


def read_simulations(records: Iterable[tuple[str, object]], path: Path) -> Results:
    """Read simulations that have no header. `records` are pairs of a location and a simulation."""
    return _build_results(_ResultsFile(), records, path)


def read_tau2(content: Json, path: Path) -> Results:
    with wrap_validation_errors(f"{path}, read as τ² results"):
        header = _ResultsFile.model_validate(content)
    is_inline = header.simulations or (header.simulations is not None and not header.simulation_index)
    files = {} if is_inline else _find_simulation_files(path, header.simulation_index or [])

    def iterate_records() -> Iterator[tuple[str, object]]:
        for number, record in enumerate(header.simulations or [], start=1):
            yield f"{path}, simulation {number}", record
        for file in filter(None, files.values()):
            yield str(file), read_json_file(file)

    results = _build_results(header, iterate_records(), path)
    if missing_count := sum(file is None for file in files.values()):
        results.info.labels.append(f"{missing_count} of its listed simulation files are missing")
    return results
