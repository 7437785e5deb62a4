"""The requests that check a plan's models before its first episode."""

import math
from collections.abc import Mapping

from taugrid.models.arguments import RequestOptions
from taugrid.models.model import Model
from taugrid.models.probe import probe_model
from taugrid.runner.plan import RunPlan
from taugrid.schema.episode import Role
from taugrid.schema.messages import Turn
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import Side

_FIRST_USER_TEXT = "Hello, I need some help."


class _RequestRecorder:
    """A provider that keeps the first request and sends nothing."""

    address: str | None = None

    def __init__(self) -> None:
        self.request: Json = {}

    async def create_completion(self, request: Json, timeout_seconds: float) -> tuple[Json, float | None]:
        self.request = self.request or request
        return {"choices": [{"message": {"content": "User Response: true"}}]}, 0.0


async def _build_first_request(plan: RunPlan, side: Side) -> Json:
    """Return the request with which the participant on `side` opens an episode."""
    spec = plan.participant_specs.get(side)
    if spec is None or spec.source:  # A custom agent's code runs only in episodes.
        return {}
    task, recorder = next(iter(plan.tasks.values())), _RequestRecorder()
    view = plan.create_view(side, task)
    if plan.user:
        view.observe_opening([Turn(plan.dataset.prompts["first_greeting"], given=True)])
        if side == "agent":
            view.observe_message(Turn(_FIRST_USER_TEXT, side="user"))
    model = Model("recorder", recorder, {}, RequestOptions.model_validate({}), RetryPolicy(0), math.inf)
    await spec.build(plan.create_participant_context(task, 0, model)).reply(view)
    return recorder.request


async def probe_models(plan: RunPlan, models: Mapping[Role, Model]) -> None:
    """Send each model its first request. Raises `BadInput` if a model does not answer it."""
    for role, model in models.items():  # Sequential, like an episode: roles may share a server's limit.
        request = {} if role == "judge" else await _build_first_request(plan, role)
        tools, messages = request.get("tools", ()), request.get("messages", ())
        seeded_model = model.for_episode(plan.get_model_seed(0))
        await probe_model(role, seeded_model, tools, messages, request.get("tool_choice"))
