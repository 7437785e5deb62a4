"""Checking, before each episode is stored, that its models and agent files are the recorded ones."""

from collections.abc import Collection, Mapping
from functools import partial

from taugrid.models.discovery import fetch_model_report
from taugrid.models.identity import (
    find_file_changes,
    find_model_changes,
    merge_identity,
    merge_reported_models,
)
from taugrid.models.model import Model
from taugrid.models.names import is_echo, is_router
from taugrid.participants.external.agent_files import AgentFiles
from taugrid.runner.plan import RunPlan
from taugrid.schema.episode import Episode, Role
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import RunStore
from taugrid.util.errors import ModelChangedError
from taugrid.util.http import HttpClient
from taugrid_domains.kit.inputs import BadInput, Json

_MODEL_HINT = (
    "Serve the recorded model to resume the run, or start another with --save-to. If the endpoint is a "
    "router or the model is the same, set allow_model_change (--allow-model-change)."
)
_FILE_HINT = "Restore the content to resume the run, or start another with --save-to."


class IdentityMonitor:
    """The identity is stored with the first episode, so a run without episodes may change it."""

    def __init__(
        self, plan: RunPlan, store: RunStore, http: HttpClient, ignored_roots: Collection[str] = ()
    ) -> None:
        """`ignored_roots` are paths that do not identify the weights that a server loads from them."""
        self._plan, self._store, self._http, self._ignored_roots = plan, store, http, ignored_roots
        self._stored_info = store.get_run_info() or RunInfo()
        self._reported_models = self._stored_info.reported_models
        self._roles = [
            role
            for role, model in plan.models.items()
            if not (plan.settings.allow_model_change or is_router(model.name, model.arguments))
        ]
        self._polled_roles = list(self._roles)
        command = plan.participants.command
        self._files = AgentFiles(command.argv, self._stored_info.agent_files) if command else None
        self._initial_digests = dict(self._files.digests) if self._files else None
        self._check_files(self._stored_info.agent_files)

    def watch_models(self, models: Mapping[Role, Model]) -> None:
        """Make `models` raise `ModelChangedError` when a response names another model."""
        for role in self._roles:
            models[role].check_reported_model = partial(self._check_name, role)

    async def check_servers(self) -> None:
        for role in tuple(self._polled_roles):
            model = self._plan.models[role]
            timeout = self._plan.settings.request_timeout
            report = await fetch_model_report(model.name, model.connection, self._http, timeout)
            self._add_reports(
                {role: {name: value for name, value in report.items() if value not in self._ignored_roots}}
            )

    async def check_episode(self, episode: Episode) -> None:
        await self.check_servers()
        if episode.scored:  # The servers are up, so one that has described no model never will.
            self._polled_roles = [
                role for role in self._polled_roles if self._reported_models.get(role, {}).keys() - {"name"}
            ]
        if self._files:
            self._files.update_digests()
            self._check_files(self._initial_digests)
        if self._merge_identity_into(self._stored_info) != self._stored_info:
            self._stored_info = self._store.update_run_info(self._merge_identity_into)

    def _merge_identity_into(self, stored: RunInfo) -> RunInfo:
        self._add_reports(stored.reported_models, are_older=True)  # Another shard may have stored them.
        digests = dict(self._files.digests) if self._files else None
        return merge_identity(stored, RunInfo(reported_models=self._reported_models, agent_files=digests))

    def _check_name(self, role: Role, name: str) -> None:
        has_name = "name" in self._reported_models.get(role, {})
        if name and not (has_name and is_echo(name, self._plan.models[role].name)):
            self._add_reports({role: {"name": name}})

    def _add_reports(self, reports: Json, *, are_older: bool = False) -> None:
        reports = {role: report for role, report in reports.items() if report}
        old, new = (reports, self._reported_models) if are_older else (self._reported_models, reports)
        if changes := find_model_changes(old, new):
            heading = f"{self._store.location} holds a run of another model:"
            raise ModelChangedError("\n".join([heading, *changes, _MODEL_HINT]))
        self._reported_models = merge_reported_models(old, new)

    def _check_files(self, expected_digests: Json | None) -> None:
        if self._files and (changes := find_file_changes(expected_digests, self._files.digests)):
            heading = f"{self._store.location} holds a run of another agent:"
            raise BadInput("\n".join([heading, *changes, _FILE_HINT]))
