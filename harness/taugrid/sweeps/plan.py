"""Plans a sweep: builds a `RunPlan` for each cell of its matrix, and groups the runs into stages."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

from taugrid.data.catalog import find_dataset
from taugrid.runner.config import resolve_relative_paths
from taugrid.runner.model_config import uses_model_defaults
from taugrid.runner.plan import RunPlan, build_run_plan
from taugrid.runner.resume import read_recorded_models
from taugrid.runner.settings import Shard, parse_settings
from taugrid.schema.episode import Role
from taugrid.sweeps.config import SERVED_PREFIX, SweepFile, read_sweep_file
from taugrid.sweeps.matrix import build_run_names, expand_matrix, find_unused_settings
from taugrid.sweeps.vllm_options import get_scored_options
from taugrid.util.hashing import compute_fingerprint
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, Json, suggest_name

_DEFAULT_STAGE_NAME = "other"
"""The stage of the runs whose agent has no model with a `vllm` section."""

_ROLES: tuple[Role, ...] = ("agent", "user", "judge")

RecordReader = Callable[["Sweep", Sequence[str]], dict[str, Json]]
"""Returns the recorded model settings of the named runs. Its `Sweep` argument has no `runs` yet."""


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prepend `location` to the message of any `BadInput` raised in the block."""
    try:
        yield
    except BadInput as error:
        raise type(error)(f"{location}: {error}") from None


@dataclass(frozen=True)
class SweepRun:
    """One run of a sweep. Runs with the same name are equal, whichever endpoints their plans have."""

    name: str
    cell: Json = field(compare=False)
    """The run's value on each axis of the matrix, without secrets."""
    plan: RunPlan = field(compare=False)
    models: dict[Role, str] = field(compare=False)
    """For each role that uses an entry of `models`, the entry that serves it (an adapter's base)."""

    @property
    def episode_count(self) -> int:
        """The number of episodes in this shard of the run."""
        return self.plan.shard.count_episodes(len(self.plan.tasks) * self.plan.settings.num_trials)


@dataclass(frozen=True)
class SweepStage:
    """The runs whose agent is one served model or one of its adapters."""

    name: str
    runs: list[SweepRun]
    models: list[str]
    """The served models that the stage needs, in start order."""
    exclusive_models: list[str]
    """The subset of `models` to stop after the stage. The rest serve a user or a judge, and keep running."""


def read_directory_records(sweep: "Sweep", run_names: Sequence[str]) -> dict[str, Json]:
    """Return the model settings recorded under `sweep.directory`, by run name."""
    return {name: read_recorded_models(sweep.directory / name) for name in run_names}


class Sweep:
    """A sweep file with every run planned and validated.

    Args:
        path: The sweep file.
        shard: The shard to run. Defaults to the whole sweep.
        directory: The output directory. Defaults to `runs/NAME`, with a suffix for a shard.
        read_records: Reads the recorded model settings. Called only if a run leaves one of them unset.

    Raises:
        BadInput: The file, or the settings of any run, are invalid.
    """

    def __init__(
        self,
        path: Path,
        shard: Shard | None = None,
        directory: Path | None = None,
        read_records: RecordReader = read_directory_records,
    ) -> None:
        self.path = path
        self.file = read_sweep_file(path)
        self.name = self.file.name
        self.shard = shard or Shard()
        self.directory = directory or Path("runs", self.name + self.shard.suffix)
        with prefix_errors(path):
            self.runs = self._plan_runs(read_records)
            self._check_unused_models()

    @cached_property
    def stages(self) -> list[SweepStage]:
        """The runs grouped by their served agent model, in file order."""
        runs_by_stage: defaultdict[str, list[SweepRun]] = defaultdict(list)
        shared_models: set[str] = set()
        for run in self.runs:
            served_models = self._get_served_models(run)
            runs_by_stage[served_models.get("agent", _DEFAULT_STAGE_NAME)].append(run)
            shared_models.update(name for role, name in served_models.items() if role != "agent")
        stages = []
        for stage_name, runs in runs_by_stage.items():
            required = dict.fromkeys(name for run in runs for name in self._get_served_models(run).values())
            shared = [name for name in required if name in shared_models]
            exclusive = [name for name in required if name not in shared_models]
            stages.append(SweepStage(stage_name, runs, [*shared, *exclusive], exclusive))
        return stages

    def get_stage(self, name: str) -> SweepStage:
        """Return the named stage. Raises `BadInput` if there is none."""
        stages = {stage.name: stage for stage in self.stages}
        if name not in stages:
            raise BadInput(f'{self.path} has no stage "{name}". {suggest_name(name, stages)}')
        return stages[name]

    def _get_served_models(self, run: SweepRun) -> dict[Role, str]:
        return {role: name for role, name in run.models.items() if self.file.models[name].vllm}

    def _resolve_distinct_cells(self) -> list[tuple[Json, Json]]:
        """Return each cell with its settings. Cells that differ only in unused settings become one."""
        cells_by_fingerprint: dict[str, tuple[Json, Json]] = {}
        for raw_cell in expand_matrix(self.file):
            all_settings = resolve_relative_paths(self.file.settings | raw_cell, self.path.parent)
            unused = find_unused_settings(all_settings, self.file)
            settings = {
                name: value
                for name, value in all_settings.items()
                if name not in unused and value is not None
            }
            cell = {axis: None if axis in unused else value for axis, value in raw_cell.items()}
            cells_by_fingerprint.setdefault(compute_fingerprint(cell), (cell, settings))
        return list(cells_by_fingerprint.values())

    def _plan_runs(self, read_records: RecordReader) -> list[SweepRun]:
        cells = self._resolve_distinct_cells()
        run_names = build_run_names([cell for cell, _ in cells])
        model_settings = {
            name: [settings.get(f"{role}_llm{suffix}") for role in _ROLES for suffix in ("", "_args")]
            for name, (_, settings) in zip(run_names, cells, strict=True)
        }
        load_dataset = cache(find_dataset)
        get_records = cache(lambda: read_records(self, run_names))

        def get_recorded_models(run_name: str) -> Json:
            """A new run inherits from a run with the same model settings, so that the two are comparable."""
            records = get_records()
            candidates = (
                records[name] for name in records if model_settings[name] == model_settings[run_name]
            )
            return records.get(run_name) or max(candidates, key=len, default={})

        runs = []
        for name, (cell, settings) in zip(run_names, cells, strict=True):
            with prefix_errors(f"run {name}"):
                plan, models = _plan_run(
                    settings, self.file, load_dataset, partial(get_recorded_models, name)
                )
            # Without this offset, the first shards would get the remainder of every run's episodes.
            plan = replace(plan, shard=self.shard.shift_index(zlib.crc32(name.encode())))
            runs.append(SweepRun(name, remove_secrets(cell), plan, models))
        return runs

    def _check_unused_models(self) -> None:
        """Reject an unused entry of `models` if a role falls back to its default model, which costs money."""
        values_by_setting = {name: [value] for name, value in self.file.settings.items()} | self.file.matrix
        used_names = {str(value) for role in _ROLES for value in values_by_setting.get(f"{role}_llm", ())}
        used_names |= {entry.base for entry in self.file.models.values() if entry.base}
        if not (unused_names := [name for name in self.file.models if name not in used_names]):
            return
        for run in self.runs:
            for role in ("agent", "user"):
                if role in run.plan.models and f"{role}_llm" not in values_by_setting:
                    raise BadInput(
                        f'no run uses the model "{unused_names[0]}", and {role}_llm would default to '
                        f'{run.plan.models[role].name}. Set {role}_llm under "matrix" or "settings".'
                    )


def _plan_run(
    settings: Json,
    file: SweepFile,
    load_dataset: Callable[[str], Dataset],
    get_recorded_models: Callable[[], Json],
) -> tuple[RunPlan, dict[Role, str]]:
    """Return the `plan` and `models` of one cell's `SweepRun`."""
    entries = {role: file.models.get(str(settings.get(f"{role}_llm"))) for role in _ROLES}
    settings, server_names = _expand_model_entries(settings, file)
    if "dataset" not in settings:
        raise BadInput('dataset is not set. Add it under "matrix" or "settings".')
    run_settings = parse_settings(settings)
    recorded_models = get_recorded_models() if uses_model_defaults(run_settings) else None
    plan = build_run_plan(run_settings, load_dataset, recorded_models=recorded_models)
    plan = replace(
        plan,
        vllm_options={
            role: get_scored_options(vllm_config)
            for role, name in server_names.items()
            if (vllm_config := file.models[name].vllm)
        },
        adapters={
            role: {"base": file.models[entry.base].model, "lora": entry.lora}
            for role, entry in entries.items()
            if entry and entry.base and role in plan.models
        },
    )
    if plan.participants.interactive or plan.agent.external:
        raise BadInput(
            "a sweep does not support a human participant or an external agent. Use `taugrid run`."
        )
    if (
        "user" in server_names
        and "judge" in plan.models
        and plan.models["judge"].name == settings["user_llm"]
    ):
        server_names.setdefault("judge", server_names["user"])
    return plan, {role: name for role, name in server_names.items() if role in plan.models}


def _expand_model_entries(settings: Json, file: SweepFile) -> tuple[Json, dict[Role, str]]:
    """Replace each `ROLE_llm` that names an entry of `models` with that entry's model name and arguments.

    Returns:
        The expanded settings, and the entry that serves each expanded role.
    """
    settings, server_names = dict(settings), {}
    for role in _ROLES:
        if (name := settings.get(f"{role}_llm")) is None or (name := str(name)) not in file.models:
            if name and file.models and "/" not in name:
                raise BadInput(
                    f'{role}_llm: "{name}" is not defined under "models". {suggest_name(name, file.models)} '
                    "Write any other model as PROVIDER/MODEL."
                )
            continue
        server_names[role] = file.get_server_name(name)
        entry, server_entry = file.models[name], file.models[server_names[role]]
        if not isinstance(run_arguments := settings.get(f"{role}_llm_args"), dict | None):
            raise BadInput(f"{role}_llm_args must be a mapping, as in: {{temperature: 0}}")
        arguments: Json = {"temperature": 0.0}
        for overrides in (server_entry.args, entry.args, run_arguments):
            arguments.update(overrides or {})
        if server_entry.api_base:
            arguments["api_base"] = server_entry.api_base
        settings[f"{role}_llm"] = entry.model or SERVED_PREFIX + name
        settings[f"{role}_llm_args"] = arguments
    return settings, server_names
