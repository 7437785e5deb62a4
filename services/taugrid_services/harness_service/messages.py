"""The messages between the supervisor and a worker process, each sent as one line of JSON."""

from pydantic import BaseModel

from taugrid.schema.service_api import State
from taugrid_services.harness_service.planning import ServiceConfig


class WorkerRequest(BaseModel):
    """Names the run that a worker executes."""

    database: str
    """The run store's URL. It may contain a password, so the request goes by pipe, not on a command line."""
    run_id: str
    interrupted: bool
    """Whether the run was in progress when the service last stopped."""
    config: ServiceConfig


class WorkerStatus(BaseModel):
    """An update of the run's row. Any state but "running" is the worker's last."""

    state: State
    message: str | None = None
    bad_input: bool = False
    warnings: list[str] | None = None
