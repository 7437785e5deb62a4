"""Tracks a sweep's tokens and cost against its budget."""

from taugrid.models.openai_compatible import get_direct_base_url
from taugrid.runner.model_config import ModelConfig
from taugrid.schema.episode import Episode
from taugrid.schema.messages import Usage
from taugrid.sweeps.plan import Sweep, SweepRun
from taugrid.sweeps.stores import Stores
from taugrid_domains.kit.inputs import BadInput

_PRICE_ARGUMENTS = ("input_cost_per_token", "output_cost_per_token")


class BudgetTracker:
    """Totals the usage of every invocation of a sweep. Each shard gets an equal share of the budget.

    Args:
        sweep: The sweep, which defines the budget and the shard.
        stores: The stores from which to load the usage of earlier invocations.
    """

    def __init__(self, sweep: Sweep, stores: Stores) -> None:
        self._budget = sweep.file.budget
        self._shard_count = sweep.shard.count
        self._total_tokens = 0
        self._total_cost = 0.0
        self._unscored_totals: dict[tuple[str, str, int], tuple[int, float]] = {}
        if self._budget.tokens or self._budget.cost:
            self._add_stored_episodes(stores)

    @property
    def exhausted(self) -> str | None:
        """The limit that has been reached, such as "1,320 tokens of 1,000", or None."""
        max_tokens, max_cost = self._budget.tokens, self._budget.cost
        if max_tokens and self._total_tokens * self._shard_count >= max_tokens:
            return f"{self._total_tokens:,} tokens of {max_tokens // self._shard_count:,}"
        if max_cost and self._total_cost * self._shard_count >= max_cost:
            return f"${self._total_cost:,.2f} of ${max_cost / self._shard_count:,.2f}"
        return None

    def add_episode(self, run: SweepRun, episode: Episode) -> None:
        """Add the usage of all of the episode's roles.

        Raises:
            BadInput: There is a cost budget, and neither the episode nor its model has a price.
        """
        tokens, cost = 0, 0.0
        for role, usage in episode.usage.items():
            tokens += usage.prompt_tokens + usage.completion_tokens
            if self._budget.cost:
                cost += _compute_cost(usage, run.plan.models[role]) if usage.cost is None else usage.cost
        # An episode's usage includes that of its interrupted attempts, which is already counted.
        key = run.name, episode.task_id, episode.trial
        counted_tokens, counted_cost = self._unscored_totals.pop(key, (0, 0.0))
        self._total_tokens += tokens - counted_tokens
        self._total_cost += cost - counted_cost
        if not episode.scored:
            self._unscored_totals[key] = tokens, cost

    def _add_stored_episodes(self, stores: Stores) -> None:
        for run, store in stores.items():
            task_indexes = {task_id: index for index, task_id in enumerate(run.plan.tasks)}
            for episode in store.iterate_summaries():
                episode_index = episode.trial * len(task_indexes) + task_indexes.get(episode.task_id, 0)
                if run.plan.shard.contains_episode(episode_index):
                    self.add_episode(run, episode)


def check_prices(sweep: Sweep) -> None:
    """Raise `BadInput` if there is a cost budget and a self-hosted model has no prices in its arguments."""
    if not sweep.file.budget.cost:
        return
    for run in sweep.runs:
        for model in run.plan.models.values():
            if model.provider == "hosted_vllm" or get_direct_base_url(model.name, model.connection):
                _require_prices(model)


def _require_prices(model: ModelConfig) -> tuple[float | str, float | str]:
    """Return the input and output price per token from the model's arguments."""
    input_price, output_price = map(model.arguments.get, _PRICE_ARGUMENTS)
    if input_price is None or output_price is None:
        raise BadInput(
            f"budget.cost needs the price of {model.name}. Set {' and '.join(_PRICE_ARGUMENTS)} in its args "
            "(0 if it is free), or use budget.tokens."
        )
    return input_price, output_price


def _compute_cost(usage: Usage, model: ModelConfig) -> float:
    """Price an episode that was recorded before its model had prices."""
    input_price, output_price = map(float, _require_prices(model))
    return usage.prompt_tokens * input_price + usage.completion_tokens * output_price
