from contextlib import ExitStack

import pytest

import taugrid
from support.servers import TOKEN
from support.shop_runs import CANCEL, build_shop_task, write_shop
from support.small_shop import build_address_call
from taugrid.data.catalog import find_dataset


@pytest.fixture
def shop(tmp_path):
    """The small shop, with two tasks to train on and one to test on."""
    two_writes = build_shop_task(build_address_call(), CANCEL, id="move")
    tasks = (
        build_shop_task(CANCEL, id="cancel"),
        two_writes,
        build_shop_task(CANCEL, id="held-out", communicate_info=["20.4"]),
    )
    directory = write_shop(tmp_path / "shop", *tasks)
    (directory / "split_tasks.json").write_text('{"train": ["cancel", "move"], "test": ["held-out"]}')
    return directory


@pytest.fixture
def settings(shop, server_for, monkeypatch):
    """The settings of an environment whose tool server is already running."""
    monkeypatch.setenv("TAUGRID_TOKEN", TOKEN)
    server = server_for(find_dataset(str(shop)), own_tasks=False).url
    return {"dataset": shop, "server": server, "user": "scripted", "probe": False, "retry_delay": 0}


@pytest.fixture
def make(settings):
    with ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(taugrid.Env(**settings | overrides))
