"""A dataset: one domain's database, tasks, splits, policy, tool descriptions and prompts."""

import hashlib
import re
from collections.abc import Mapping
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter
from typing_extensions import TypedDict

from taugrid_domains.kit.domain import list_built_in_domains
from taugrid_domains.kit.editions import Edition
from taugrid_domains.kit.inputs import (
    BadInput,
    Json,
    decode_text,
    parse_document,
    read_bytes,
    suggest_name,
    wrap_validation_errors,
)
from taugrid_domains.kit.plugins.dataset_validation import check_records, check_tools
from taugrid_domains.kit.receipt import find_edited_files
from taugrid_domains.kit.registry import get_code_version, load_domain
from taugrid_domains.kit.tasks import Task, check_field_names, reject_embedded_database
from taugrid_domains.kit.toolkit import Kind, Side, inline_reference_types

_FILE_SUFFIXES = (".json", ".jsonl", ".toml", ".md")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def render_template(template: str, **values: object) -> str:
    """Replace each `{name}` in `template` with its entry in `values`.

    Substitution is a single pass, so other braces in the template or in a value are preserved.
    """
    return _PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)


def deep_merge(base: Json, update: Json) -> Json:
    """Return `base` with `update` applied recursively. Neither argument is modified."""
    return base | {
        key: deep_merge(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in update.items()
    }


def load_default_prompts() -> Json:
    """Load the prompts of the fresh datasets, which are also the fallback for every other dataset."""
    prompts: Json = parse_document(
        resources.files(__package__).joinpath("prompts.toml").read_bytes(), "prompts.toml"
    )
    return prompts


class Manifest(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    domain: str
    edition: Edition


class _FunctionSchema(TypedDict):
    name: str
    parameters: Json


class _ToolSchema(TypedDict):
    function: _FunctionSchema


class _KindEntry(TypedDict):
    kind: Kind


class _ToolsFile(BaseModel):
    agent: list[_ToolSchema]
    user: list[_ToolSchema] = []
    kinds: dict[str, _KindEntry]


class TaskFile(Mapping[str, Task]):
    """A task file as a mapping from id to task. Validation is lazy, because a run may use 20 tasks of 2,285.

    Args:
        content: The parsed file: a list of tasks, or an object with a `tasks` list.
        source: The file's name in error messages.
        strict: Also reject misspelled fields, embedded databases and ids that are not strings or integers.
            Set for tasks that will be run, and not for the tasks in a results file.

    Raises:
        BadInput: `content` is not a list of tasks with unique ids. A lookup raises it for an invalid task.
    """

    def __init__(self, content: object, source: str, *, strict: bool = False) -> None:
        if strict:
            reject_embedded_database(content, source)
        raw_tasks = content.get("tasks") if isinstance(content, dict) else content
        if not isinstance(raw_tasks, list) or not all(isinstance(task, dict) for task in raw_tasks):
            raise BadInput(f"{source} must hold a list of tasks, each a JSON object.")
        self._source, self._strict = source, strict
        self._raw_tasks: dict[str, Json] = {}
        self._validated_tasks: dict[str, Task] = {}
        for index, task in enumerate(raw_tasks):
            if strict and type(task.get("id", "")) not in (str, int):  # As a number, 1.10 is 1.1.
                raise BadInput(
                    f"{source}: the id of task number {index + 1} is not a string. Put it in quotes."
                )
            task_id = str(task.get("id", index))  # τ¹ numbers its tasks by position.
            if task_id in self._raw_tasks:
                raise BadInput(f'{source} has two tasks with the id "{task_id}". Make the ids unique.')
            self._raw_tasks[task_id] = task

    def __getitem__(self, task_id: str) -> Task:
        if task_id not in self._validated_tasks:
            raw_task, source = self._raw_tasks[task_id] | {"id": task_id}, f"{self._source}, task {task_id}"
            with wrap_validation_errors(source):
                task = Task.model_validate(raw_task)
            if self._strict:
                check_field_names(task, raw_task, source)
            self._validated_tasks[task_id] = task
        return self._validated_tasks[task_id]

    def __contains__(self, task_id: object) -> bool:
        return task_id in self._raw_tasks

    def __iter__(self) -> Any:
        return iter(self._raw_tasks)

    def __len__(self) -> int:
        return len(self._raw_tasks)


class Dataset:
    """One domain's database, tasks, splits, policy, tool schemas and prompts.

    Create a dataset with `Dataset.from_directory`, `generation.pack` or `generation.generate`. Files other
    than dataset.json are parsed on first use, so any member may raise `BadInput` for an invalid file.

    Args:
        files: The content of each file, by file name. docs/datasets.md lists the files.
        origin: The dataset's directory, or its name if it is generated.

    Raises:
        BadInput: dataset.json is missing or invalid.
    """

    def __init__(self, files: Mapping[str, bytes], origin: str) -> None:
        self.files = files
        self.origin = origin
        with wrap_validation_errors(self._get_path("dataset.json")):
            self._manifest = manifest = Manifest.model_validate(self._parse_file("dataset.json"))
        self.name, self.domain, self.edition = manifest.name, manifest.domain, manifest.edition

    @cached_property
    def manifest(self) -> Manifest:
        """The content of dataset.json, with the files edited since a pull added to `modified`."""
        if self.edition == "fresh" or not (edited_files := find_edited_files(self.files)):
            return self._manifest
        modified = [*(getattr(self._manifest, "modified", None) or []), *edited_files]
        return self._manifest.model_copy(update={"modified": modified})

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the dataset files in `directory`. Raises `BadInput` if a file is unreadable."""
        # Skip hidden files: an editor's lock file may be a dangling symlink.
        paths = [
            path for path in directory.iterdir() if path.suffix in _FILE_SUFFIXES and path.name[0] != "."
        ]
        return cls({path.name: read_bytes(path) for path in paths}, str(directory.resolve()))

    def _get_path(self, name: str) -> str:
        return f"{self.origin}/{name}"

    def _read_bytes(self, name: str) -> bytes:
        if name not in self.files:
            raise BadInput(f"{self.origin} has no {name}. docs/datasets.md lists the files of a dataset.")
        return self.files[name]

    def _parse_file(self, name: str) -> Any:
        return parse_document(self._read_bytes(name), self._get_path(name))

    def _parse_object(self, name: str) -> Json:
        content = self._parse_file(name)
        if not isinstance(content, dict):
            raise BadInput(f"{self._get_path(name)} must hold a JSON object.")
        return content

    def _get_database_filename(self, stem: str) -> str:
        return f"{stem}.toml" if f"{stem}.toml" in self.files else f"{stem}.json"

    def read_text(self, name: str) -> str:
        """Return the text of the dataset file `name`. Raises `BadInput` if it is missing or not UTF-8."""
        return decode_text(self._read_bytes(name), self._get_path(name))

    def load_databases(self) -> tuple[Json, Json]:
        """Parse the agent's and the user's database files. The user's is empty if there is no file."""
        user_file = self._get_database_filename("user_db")
        user_db = self._parse_object(user_file) if user_file in self.files else {}
        databases = self._parse_object(self._get_database_filename("db")), user_db
        if self.domain not in list_built_in_domains():
            names = (name for name in (self._get_database_filename("db"), user_file) if name in self.files)
            texts = {self._get_path(name): self.read_text(name) for name in names}
            check_records(load_domain(self.domain), databases, texts)
        return databases

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that determines the result of a tool call."""
        digest = hashlib.sha256(f"{self.domain}/{self.edition}{get_code_version(self.domain)}".encode())
        for name in (self._get_database_filename("db"), self._get_database_filename("user_db"), "tools.json"):
            digest.update(hashlib.sha256(self.files.get(name, b"")).digest())
        return digest.hexdigest()[:16]

    @cached_property
    def tasks(self) -> TaskFile:
        """The tasks by id, in file order."""
        return TaskFile(self._parse_file("tasks.json"), self._get_path("tasks.json"), strict=True)

    @cached_property
    def splits(self) -> dict[str, list[str]]:
        """The task ids of each split. Without split_tasks.json, the split "base" has every task."""
        if "split_tasks.json" not in self.files:
            return {"base": list(self.tasks)}
        splits_type = TypeAdapter(dict[str, list[str]], config=ConfigDict(coerce_numbers_to_str=True))
        with wrap_validation_errors(self._get_path("split_tasks.json")):
            return splits_type.validate_python(self._parse_file("split_tasks.json"))

    @property
    def default_split(self) -> str:
        """The split that a run uses if none is specified."""
        return "base" if "base" in self.splits else "test"

    def get_split(self, name: str) -> list[str]:
        """Return the task ids of the split `name`, in the order of the task file.

        Raises:
            BadInput: The split does not exist, or lists an unknown task.
        """
        if name not in self.splits:
            raise BadInput(f'{self.name} has no split "{name}". {suggest_name(name, self.splits)}')
        split_ids = set(self.splits[name])
        if missing_ids := split_ids - self.tasks.keys():
            raise BadInput(
                f'{self._get_path("split_tasks.json")} lists the task "{min(missing_ids)}", '
                "which is not in tasks.json. Add the task or remove it from the split."
            )
        return [task_id for task_id in self.tasks if task_id in split_ids]

    @cached_property
    def _tools(self) -> Json:
        tools = self._load_tools()
        if self.domain not in list_built_in_domains():
            for schema in (*tools["agent"], *tools.get("user", ())):
                inline_reference_types(schema["function"]["parameters"])
        return tools

    def _load_tools(self) -> Json:
        if "tools.json" not in self.files:
            return load_domain(self.domain).describe_tools()
        tools = self._parse_object("tools.json")
        with wrap_validation_errors(self._get_path("tools.json")):
            _ToolsFile.model_validate(tools)
        if self.domain not in list_built_in_domains():
            check_tools(tools, load_domain(self.domain).describe_tools(), self._get_path("tools.json"))
        return tools

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each tool, by tool name."""
        return {name: entry["kind"] for name, entry in self._tools["kinds"].items()}

    def get_schemas(self, side: Side, task: Task | None = None, *, solo: bool = False) -> list[Json]:
        """Return the OpenAI function schemas of the tools available to `side`.

        Args:
            side: "agent" or "user".
            task: If set, its `user_tools` restricts the user's tools.
            solo: Give the agent the tools of both sides, and the user none.
        """
        user_schemas: list[Json] = self._tools.get("user", [])
        if side == "agent":
            return [*self._tools["agent"], *(user_schemas if solo else [])]
        if solo:
            return []
        allowed_names = task.user_tools if task else None
        return [
            schema
            for schema in user_schemas
            if allowed_names is None or schema["function"]["name"] in allowed_names
        ]

    @cached_property
    def declared_prompts(self) -> Json:
        """The content of prompts.json, without defaults."""
        return self._parse_object("prompts.json") if "prompts.json" in self.files else {}

    @cached_property
    def prompts(self) -> Json:
        """The dataset's prompts, merged over the default prompts."""
        return deep_merge(load_default_prompts(), self.declared_prompts)

    def get_policy(self, *, solo: bool = False, workflow: bool = False) -> str:
        """Return the agent's policy as Markdown.

        Args:
            solo: Use the solo-mode version of each policy file that has one.
            workflow: In a two-part policy such as telecom's, use the support workflow in place of the manual.
        """

        def read_policy_file(stem: str) -> str:
            return self.read_text(
                f"{stem}_solo.md" if solo and f"{stem}_solo.md" in self.files else f"{stem}.md"
            )

        if "policy_template" not in self.prompts:
            return read_policy_file("policy")
        support_policy = read_policy_file("tech_support_workflow" if workflow else "tech_support_manual")
        return render_template(
            self.prompts["policy_template"],
            main_policy=read_policy_file("main_policy"),
            tech_support_policy=support_policy,
        )
