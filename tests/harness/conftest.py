import pytest

from support.shop_runs import CANCEL, STOP, build_shop_task, write_shop


@pytest.fixture
def episode(run_evaluation, models, tmp_path):
    """A function that runs one shop episode with the given model replies, and returns the `Episode`."""

    def run_episode(agent, user=("Cancel my order.", STOP), *, edition="fresh", given=None, **settings):
        dataset = write_shop(tmp_path / edition, given or build_shop_task(CANCEL), edition=edition)
        [episode] = run_evaluation(
            dataset, **models.configure_role("agent", agent) | models.configure_role("user", user) | settings
        ).episodes
        return episode

    return run_episode
