"""The `Domain` class, and the list of built-in domains."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import taugrid_domains
from taugrid_domains.kit.editions import Edition
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.state import Database
from taugrid_domains.kit.toolkit import SIDES, Kind, Side, Toolkit


def _merge_databases(agent_db: Json, user_db: Json) -> Mapping[str, Json]:
    return agent_db | user_db


@dataclass(frozen=True)
class Domain:
    """The record types and tools of one business. A domain's package exports an instance as `DOMAIN`.

    Attributes:
        name: The domain's name, as in its `taugrid.domains` entry point.
        database: The `Database` subclass that declares the tables.
        agent: The agent's tools.
        user: The simulated user's tools. Empty by default.
        wording: For each edition, replacements for `Refusal` templates.
        unordered: The list fields whose order is ignored in end-state comparison, as "table.field".
        tables: Converts the parsed `db` and `user_db` files to table → id → record. By default the files
            already have that shape.
        sync: Called with the database after every write, to keep the tables of both sides consistent.
        revision: Increment it whenever a tool's output or writes change. A resumed run then checks its
            stored calls.
    """

    name: str
    database: type[Database]
    agent: Toolkit
    user: Toolkit = field(default_factory=Toolkit)
    wording: Mapping[Edition, Mapping[str, str]] = field(default_factory=dict)
    unordered: frozenset[str] = frozenset()
    tables: Callable[[Json, Json], Mapping[str, Json]] = _merge_databases
    sync: Callable[[Any], None] | None = None
    revision: int = 0

    def get_toolkit(self, side: Side) -> Toolkit:
        return self.agent if side == "agent" else self.user

    def get_tool_kinds(self) -> dict[str, Kind]:
        return {name: tool.kind for name, tool in (self.user | self.agent).tools.items()}

    def describe_tools(self) -> Json:
        """Build the content of a tools.json from the tools' signatures and docstrings."""
        # A built-in domain has a `think` tool only because τ¹ datasets list one.
        hidden_kind = "think" if self.name in list_built_in_domains() else None
        tools_by_side = {
            side: [tool for tool in self.get_toolkit(side).tools.values() if tool.kind != hidden_kind]
            for side in SIDES
        }
        kinds = {
            tool.name: {"kind": tool.kind, "mutates_state": tool.kind == "write"}
            for side in SIDES
            for tool in tools_by_side[side]
        }
        return {
            **{side: [tool.build_schema() for tool in tools_by_side[side]] for side in SIDES},
            "kinds": kinds,
        }


def list_built_in_domains() -> list[str]:
    packages = pkgutil.iter_modules(taugrid_domains.__path__)
    return [package.name for package in packages if package.ispkg and package.name != "kit"]
