"""`--all-of`: every dataset of a domain is served, including those added later."""

import pytest

from support.callers import rebase_urls
from support.servers import start_tool_server
from support.todo_list import CREATE, CREATED, LIST, TODO_LIST, write_todo_list
from taugrid_domains.kit.generation import generate


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_CACHE", str(tmp_path))
    return tmp_path


@pytest.fixture
def server(cache_directory):
    with start_tool_server([], cache_directory / "episodes.sqlite", all_of="mock") as running:
        yield running


def get_served_datasets(server):
    return server.control.get("/info").json()["datasets"]


def get_not_found_detail(server, **options):
    response = server.control.post("/episodes", json={"task_id": "repot", **options})
    assert response.status_code == 404
    return response.json()["detail"]


def test_server_without_datasets_is_healthy_and_suggests_data_pull(server):
    assert (server.control.get("/healthz").status_code, get_served_datasets(server)) == (200, {})
    assert "taugrid data pull tau2-mock" in get_not_found_detail(server)


def test_all_of_serves_only_datasets_of_its_domain(cache_directory, fresh_retail):
    write_todo_list(cache_directory / "todo")
    with start_tool_server([], cache_directory / "episodes.sqlite", all_of="retail") as server:
        assert get_served_datasets(server) == {"fresh-retail": fresh_retail.fingerprint}
        assert "taugrid data pull tau1-retail" in get_not_found_detail(server, dataset="tau1-retail")


def test_new_dataset_is_served_by_every_replica(server, cache_directory, call):
    with start_tool_server([], cache_directory / "episodes.sqlite", all_of="mock") as other:
        write_todo_list(cache_directory / "todo")
        episode = server.open_episode("repot", dataset="todo")
        assert call(rebase_urls(episode["agent"], server, other), *CREATE).content == CREATED
        assert get_served_datasets(other) == {"todo": TODO_LIST.fingerprint}


def test_changed_dataset_is_reloaded_and_open_episodes_keep_the_old_one(server, cache_directory, call):
    database = write_todo_list(cache_directory / "todo") / "db.json"
    old_episode = server.open_episode("repot")
    database.write_text(database.read_text().replace("Ada", "Adele"))
    assert get_served_datasets(server)["todo"] != TODO_LIST.fingerprint
    assert [
        "Adele" in call(episode["agent"], *LIST).content
        for episode in (old_episode, server.open_episode("repot"))
    ] == [
        False,
        True,
    ]


def test_invalid_dataset_is_logged_once_and_others_are_served(server, cache_directory, caplog):
    write_todo_list(cache_directory / "todo")
    (write_todo_list(cache_directory / "broken") / "db.json").write_text("{")
    assert list(get_served_datasets(server)) == ["todo"]
    assert "db.json cannot be parsed" in get_not_found_detail(server, dataset="broken")
    assert caplog.text.count("broken is not served") == 1


def test_datasets_with_same_name_and_database_keep_separate_tasks(cache_directory):
    easy, hard = (generate("telecom", num_tasks=3, difficulty=level) for level in ("easy", "hard"))
    with start_tool_server([easy, hard], cache_directory / "episodes.sqlite") as server:
        assert get_served_datasets(server) == dict.fromkeys(
            ["fresh-telecom", "fresh-telecom-2"], easy.fingerprint
        )
        response = server.control.post("/episodes", json={"task_id": "0", "dataset": hard.fingerprint})
        assert (response.status_code, "Name one" in response.text) == (422, True)
        episodes = [server.open_episode("0", dataset=name) for name in get_served_datasets(server)]
        first, second = (
            server.control.get(f"/episodes/{episode['id']}/outcome").json() for episode in episodes
        )
        assert first["expected"] != second["expected"]
