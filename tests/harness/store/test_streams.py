"""Streaming a run one episode at a time gives the same results as loading it into memory."""

import tracemalloc
from random import Random

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

import taugrid
from support.shop_runs import CANCEL, build_shop_task
from taugrid.formats.export import export_results
from taugrid.formats.files import stream_json_array, stream_json_object
from taugrid.formats.load import stream_source
from taugrid.schema.episode import Activity, CallCounts, Episode, Recovery, Resilience
from taugrid.schema.messages import Turn, Usage
from taugrid.schema.results import RunInfo
from taugrid.store.run_store import open_store

# The task order differs from the id order, in which the store is read.
TASKS = {name: build_shop_task(CANCEL, id=name) for name in ("9", "10", "b", "A")}


def build_random_episode(task_id, trial, random):
    if random.random() < 0.2:
        return Episode(task_id, trial, "tool_outage", random.choice("abcd"))
    reward = float(random.random() < 0.6)
    return Episode(
        task_id,
        trial,
        random.choice(["user_stop", "agent_stop"]),
        reward=reward,
        verified=reward,
        persona=random.choice(["terse", "upset"]),
        seconds=random.random(),
        usage={"agent": Usage(1, 100, 10, random.random(), random.random())},
        resilience=Resilience(3, {random.choice("xyz"): 1}, 1, 1, [Recovery(1, random.random())]),
        activity=Activity({"agent": CallCounts(3, 1, 1)}, {"agent": [random.random()]}),
        transcript=[Turn("Hello. " * 500, [], "agent")],
    )


def write_run(directory, trials, seed=0):
    random = Random(seed)
    keys = [(task_id, trial) for task_id in TASKS for trial in range(trials)]
    directory.mkdir()
    with open_store(directory, write=True) as store:
        store.save_run_info(RunInfo("shop", "retail", trials=trials), TASKS)
        for key in random.sample(keys, len(keys)):
            store.add_episode(build_random_episode(*key, random))
    return directory


@pytest.mark.parametrize("seed", range(5))
def test_streamed_metrics_equal_loaded_metrics(tmp_path, seed):
    results = taugrid.load(run_directory := write_run(tmp_path / "run", 6, seed))
    with stream_source(run_directory, transcripts=False) as stream:
        assert orjson.dumps(taugrid.metrics(stream)) == orjson.dumps(taugrid.metrics(results))
        assert taugrid.compare(stream, stream) == taugrid.compare(results, results)
    with stream_source(run_directory) as stream:
        assert list(stream.episodes) == results.episodes


@pytest.mark.parametrize("transcripts", [True, False])
def test_stream_ignores_tasks_added_while_reading(tmp_path, transcripts):
    run_directory = write_run(tmp_path / "run", 2)
    with (
        open_store(run_directory, write=True) as store,
        stream_source(run_directory, transcripts=transcripts) as stream,
    ):
        store.save_run_info(stream.info, TASKS | {"new": build_shop_task(CANCEL, id="new")})
        store.add_episode(Episode("new", 0, "user_stop", reward=1.0))
        assert taugrid.metrics(stream)["episodes"] == 8


@pytest.mark.parametrize("operation", ["metrics", "tau2", "tau1"])
def test_streaming_memory_barely_grows_with_episode_count(tmp_path, operation):
    def measure_peak_memory(name, trials):
        with stream_source(write_run(tmp_path / name, trials), transcripts=operation != "metrics") as stream:
            tracemalloc.start()
            try:
                if operation == "metrics":
                    taugrid.metrics(stream)
                else:
                    export_results(stream, operation, tmp_path / "out.json")
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    measure_peak_memory("warming up", 1)
    # If kept in memory, an episode would take over 1,500 bytes, and 3,500 more with its transcript.
    assert (measure_peak_memory("long", 500) - measure_peak_memory("short", 125)) / (375 * len(TASKS)) < 500


JSON_OBJECTS = st.dictionaries(
    st.text(max_size=3), st.text(max_size=3) | st.lists(st.integers(0, 9), max_size=2)
)


@given(JSON_OBJECTS, st.lists(JSON_OBJECTS, max_size=3))
def test_streamed_json_equals_json_dumped_at_once(fields, items):
    def dump_json(value):
        return orjson.dumps(value, option=orjson.OPT_INDENT_2)

    assert b"".join(stream_json_array(items)) == dump_json(items)
    assert b"".join(stream_json_object(fields, "items", items)) == dump_json(fields | {"items": items})
