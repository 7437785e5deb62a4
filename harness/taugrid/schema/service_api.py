"""The types shared by the harness service and its client."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from taugrid_domains.kit.inputs import Json

PORT = 8600
State = Literal["queued", "running", "done", "incomplete", "failed", "cancelled"]
ACTIVE: tuple[State, ...] = ("queued", "running")


class Run(BaseModel):
    id: str
    state: State
    message: str | None = Field(description="Why the run failed, is incomplete or is waiting.")
    bad_input: bool = Field(
        description="Whether the run failed where `taugrid run` would exit with status 2."
    )
    warnings: list[str] = Field(description="The last lines of the run's log.")
    submitted: datetime
    settings: Json = Field(description="The submitted settings, without custom tasks and policy.")
    planned: int
    scored: int
    unscored: int
