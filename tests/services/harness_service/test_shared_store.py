from concurrent.futures import ThreadPoolExecutor

import pytest

from support.shop_runs import CANCEL, build_shop_task
from taugrid.schema.episode import Episode
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import RunStore, count_episodes, create_tables
from taugrid.util import sql

TASKS = {"0": build_shop_task(CANCEL)}


@pytest.fixture
def engine(database):
    engine = sql.create_engine(sql.parse_database_url(database))
    create_tables(engine, "the store")
    yield engine
    engine.dispose()


def test_first_score_is_final_and_replaces_an_outage(engine):
    store = RunStore(engine, "the store", "one")
    store.save_run_info(RunInfo(), TASKS)

    def add_and_get_problem(problem, reward=None, **options):
        store.add_episode(Episode("0", 0, "user_stop", problem, reward), **options)
        return store.get_episode("0", 0).problem

    assert add_and_get_problem("first outage") == "first outage"
    assert add_and_get_problem("another writer's outage") == "first outage"
    assert add_and_get_problem("replayed outage", replace_unscored=True) == "replayed outage"
    assert add_and_get_problem("first score", 0.0) == "first score"
    assert add_and_get_problem("second score", 1.0, replace_unscored=True) == "first score"
    assert add_and_get_problem("late outage", replace_unscored=True) == "first score"


def test_concurrent_writers_record_each_episode_once(engine):
    def write_episodes(index):
        store = RunStore(engine, "the store", f"run-{index % 2}")
        store.save_run_info(RunInfo(trials=20), TASKS)
        for trial in range(20):
            store.add_episode(Episode("0", trial, "user_stop", reward=1.0))

    with ThreadPoolExecutor(6) as writers:
        list(writers.map(write_episodes, range(6)))
    assert count_episodes(engine, ["run-0", "run-1"]) == {("run-0", True): 20, ("run-1", True): 20}
