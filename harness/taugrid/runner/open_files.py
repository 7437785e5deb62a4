"""How many concurrent episodes fit the process's limit on open files.

Beyond that limit, a custom agent would fail to open a file, and be scored as if it had crashed.
"""

from collections.abc import Sequence

from taugrid.runner.plan import RunPlan
from taugrid.util.errors import OPEN_FILES_HINT
from taugrid.util.network import raise_open_file_limit
from taugrid_domains.kit.inputs import BadInput

_FILES_PER_PROCESS = 40
_FILES_PER_STORE = 4
_FILES_PER_CUSTOM_AGENT = 5


def _count_files_per_episode(plans: Sequence[RunPlan]) -> int:
    # An idle connection stays in its pool, so each server takes one file.
    model_servers = {
        (model.provider, str(model.connection.get("api_base")))
        for plan in plans
        for model in plan.models.values()
    }
    has_custom_agent = any(plan.agent.external or plan.agent.source for plan in plans)
    return 1 + len(model_servers) + has_custom_agent * _FILES_PER_CUSTOM_AGENT


def get_max_concurrency(plans: Sequence[RunPlan]) -> int:
    """Return the limit for `plans` running together. Raises `BadInput` if not even one episode fits."""
    limit, episode_files = raise_open_file_limit(), _count_files_per_episode(plans)
    fixed_files = _FILES_PER_PROCESS + _FILES_PER_STORE * len(plans)
    if limit < (required_files := fixed_files + episode_files):
        raise BadInput(
            f"this needs {required_files} open files, and the limit is {limit}. {OPEN_FILES_HINT}."
        )
    return (limit - fixed_files) // episode_files
