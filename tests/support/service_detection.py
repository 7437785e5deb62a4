"""Decide whether a test needs a service, from the code that the test and its fixtures reference."""

import inspect
from functools import cache
from pathlib import Path
from types import CodeType

from support.reference import SHARED
from support.servers import start_tool_server

TESTS_DIRECTORY = Path(__file__).parents[1]
# A test in any other directory uses a service, or is an end-to-end or fuzz test.
IN_PROCESS_DIRECTORIES = [TESTS_DIRECTORY / name for name in ("domains", "harness", "services/tool_server")]

_SERVICE_NAMES = {
    "start_local_server",
    "subprocess",
    "multiprocessing",
    "create_subprocess_exec",
    "StdioServerParameters",
    "psycopg",
}
# Without a `server` setting, these start a tool server process.
_RUN_FUNCTIONS = {"taugrid.run", "taugrid.run_async", "taugrid.Env", "taugrid.AsyncEnv"}


def _list_names(code):
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_list_names, nested_code))


def _list_test_functions(value):
    """Return `value`, or its methods if it is a class, keeping only functions defined under tests/."""
    candidates = vars(value).values() if inspect.isclass(value) else [value]
    functions = (inspect.unwrap(candidate) for candidate in candidates if inspect.isroutine(candidate))
    return [
        function
        for function in functions
        if inspect.isfunction(function) and function.__code__.co_filename.startswith(str(TESTS_DIRECTORY))
    ]


@cache
def _collect_references(root_function):
    """Return the names and functions that `root_function` references, directly or through test helpers."""
    references, pending = set(), _list_test_functions(root_function)
    while pending:
        if (function := pending.pop()) in references:
            continue
        names = _list_names(function.__code__)
        references |= {function, *names}
        for name in names & function.__globals__.keys():
            value = function.__globals__[name]
            pending += _list_test_functions(value)
            if inspect.ismodule(value):
                references |= {f"{value.__name__}.{attribute}" for attribute in names}
                for attribute in names & vars(value).keys():
                    pending += _list_test_functions(vars(value)[attribute])
            elif value is SHARED:
                references.add(SHARED)
    return references


def needs_service(item):
    """Return whether the pytest item needs a subprocess, an external service or reference data."""
    if not any(map(item.path.is_relative_to, IN_PROCESS_DIRECTORIES)) or item.get_closest_marker("skipif"):
        return True
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(isinstance(value, str) and value == "postgresql" for value in parameters):
        return True
    fixtures = [
        definition.func
        for definitions in item._fixtureinfo.name2fixturedefs.values()
        for definition in definitions
    ]
    references = set().union(*map(_collect_references, [item.function, *fixtures]))
    if references & {SHARED, *_SERVICE_NAMES}:
        return True
    return bool(references & _RUN_FUNCTIONS) and inspect.unwrap(start_tool_server) not in references
