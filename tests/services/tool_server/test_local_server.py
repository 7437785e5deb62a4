"""The events that `taugrid serve` sends to the `LocalToolServer` that started it."""

import pytest

from support.todo_list import write_todo_list
from taugrid.data.catalog import find_dataset
from taugrid.tool_client.local_server import start_local_server
from taugrid_domains.kit.inputs import BadInput


async def test_startup_error_is_raised_with_its_original_message():
    with pytest.raises(BadInput) as expected:
        find_dataset("fresh-retial")
    async with start_local_server(["fresh-retial"], mcp=False) as server:
        with pytest.raises(BadInput) as raised:
            await server.wait_until_ready()
    assert str(raised.value) == str(expected.value)


async def test_ready_event_is_recognized_after_unterminated_output(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('\\x1eno newline', end='')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with start_local_server([str(write_todo_list(tmp_path / "todo"))], mcp=False) as server:
        await server.wait_until_ready()
