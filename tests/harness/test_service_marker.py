"""Each test checks the `service` marker that tests/conftest.py infers from the test's own code."""

import pytest

import taugrid
from support.cli import run_cli
from support.reference import load_official_dataset


@pytest.fixture
def is_marked(request):
    return request.node.get_closest_marker("service") is not None


@pytest.fixture
def run_help_command():
    return lambda: run_cli("--help")


def test_subprocess_in_a_fixture_is_marked(is_marked, run_help_command):
    assert is_marked


def test_reference_data_in_a_helper_is_marked(is_marked):
    assert is_marked, load_official_dataset


def test_run_without_a_tool_server_is_marked(is_marked):
    assert is_marked, taugrid.run


def test_run_on_an_in_process_tool_server_is_not_marked(is_marked, run_evaluation):
    assert not is_marked


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_only_the_postgresql_parameter_is_marked(is_marked, database):
    assert is_marked == (database == "postgresql")
