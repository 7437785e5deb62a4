"""Run the manual's commands and Python examples as written, and check its links."""

import ast
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

import taugrid
from support.cli import run_cli
from support.models import start_fake_models, start_scripted_model
from support.postgres import skip_missing_dependency
from support.reference import REPOSITORY, SHARED
from support.servers import find_free_port

README = REPOSITORY / "README.md"
DOCS_PAGES = sorted((REPOSITORY / "docs").glob("*.md"))
PAGES = [README, REPOSITORY / "CONTRIBUTING.md", *DOCS_PAGES]
SKIP_REASON_BY_PATTERN = {
    r"^(docker|kind|kubectl) |\$\((docker|kubectl) |--backend|--namespace": "covered by other tests",
    r"^(make|pip|uv|python3) |benchmarks/|tests/": "installs, tests or benchmarks",
    r"data pull|taugrid review": "needs an external service",
    r"taugrid play|--agent external|my-agent": "needs interactive input or the reader's program",
}
PAGES_REQUIRING_CONTAINERS = ("compose.md", "kubernetes.md")
OFFICIAL_DATASET_PATTERN = re.compile(r"(-d|--dataset) (retail|airline|mock)\b|tau2-|qwen3\.yaml")
AUDIT_WITH_FINDINGS_PATTERN = re.compile(r"audit tau2-")
SERVER_COMMAND_PATTERN = re.compile(r"taugrid (serve|service|view)\b")
SCRIPT_PRELUDE = """set -euo pipefail
start_server() {
  : >started.log
  "$@" >started.log &
  until grep -q http:// started.log; do kill -0 $!; sleep 0.1; done
}
"""


def extract_code_blocks(page, language):
    blocks = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return list(map(textwrap.dedent, blocks))


def extract_shell_lines(page):
    lines = "\n".join(extract_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    commands = filter(None, (re.sub(r"(^|\s+)#.*", "", line) for line in lines))
    return [line for line in commands if not re.search("|".join(SKIP_REASON_BY_PATTERN), line)]


def extract_python_examples(page):
    """Return the blocks that start with an import. Other blocks are fragments."""
    return [block for block in extract_code_blocks(page, "python") if block.startswith(("import ", "from "))]


RUNNABLE_PAGES = [
    page
    for page in PAGES
    if page.name not in PAGES_REQUIRING_CONTAINERS
    and extract_shell_lines(page) + extract_python_examples(page)
]


def generate_reply(request):
    """Approve every assertion of a judge request. For other roles, send one message and then stop."""
    last_message = request["messages"][-1]["content"]
    if "metExpectation" in request["messages"][0]["content"]:
        assertions = ast.literal_eval(last_message.rpartition("expectedOutcomes:")[2].strip())
        return json.dumps({"results": [{"metExpectation": True}] * len(assertions)})
    return "###STOP###" if len(request["messages"]) > 2 else "That is true."


class WildcardModels(dict):
    """Maps every model name to `generate_reply`."""

    def __contains__(self, name):
        return True

    def __missing__(self, name):
        return generate_reply


@pytest.fixture(scope="module")
def model_url():
    with start_fake_models() as models:
        models.models = WildcardModels()
        yield models.url


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, fresh_retail):
    """A directory with the runs and files that the pages use as inputs."""
    directory = tmp_path_factory.mktemp("inputs")
    runs, settings = directory / "runs", {"dataset": "fresh-retail", "num_tasks": 5}
    taugrid.run(**settings, agent="noop", save_to=runs / "a")
    taugrid.run(**settings | {"dataset": "fresh-airline"}, agent="noop", save_to=runs / "airline")
    (directory / "tasks.json").write_bytes(fresh_retail.files["tasks.json"])
    with start_scripted_model(directory / "tasks.json") as model:
        run_cli("run", "--dataset=fresh-retail", "--num-tasks=5", "--save-to", runs / "b", *model.flags)
    for copy, source in {"old": "a", "retail": "a", "new": "b", "my-run": "b"}.items():
        shutil.copytree(runs / source, runs / copy)
    run_cli("export", runs / "b", "--format=tau2", "-o", directory / "results.json")
    (directory / "steps.jsonl").write_text(
        json.dumps({"task_id": "create_task_1", "steps": [{"say": "Hello."}]})
    )
    return directory


def build_script(lines, model_url, tool_server_port, service_port):
    script = []
    for line in lines:
        line = re.sub(r"\bMODEL\b", "hosted_vllm/any", line).replace("http://localhost:8000/v1", model_url)
        line = line.replace("localhost:8700", f"127.0.0.1:{tool_server_port}")
        if match := SERVER_COMMAND_PATTERN.search(line):
            ports = {"serve": tool_server_port, "service": service_port, "view": 0}
            line = f"start_server {line.removesuffix('&')} --port {ports[match[1]]}"
        script.append(f"{line} || [ $? = 1 ]" if AUDIT_WITH_FINDINGS_PATTERN.search(line) else line)
    return SCRIPT_PRELUDE + "\n".join(script)


def assert_command_succeeds(arguments, directory, environment):
    """Run `arguments` in a new process group, then terminate any servers left in that group."""
    with (directory / "output.log").open("w") as log:
        process = subprocess.Popen(
            arguments, cwd=directory, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            exit_status = process.wait(600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
    output = (directory / "output.log").read_text()
    assert (exit_status, "Traceback" in output) == (0, False), output[-4000:]


@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.name)
def test_page_examples_run_as_written(page, input_directory, model_url, tmp_path):
    if page.name == "tool-server.md" and not all(map(shutil.which, ("curl", "jq", "openssl"))):
        skip_missing_dependency("curl, jq and openssl")
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    lines, tool_server_port, service_port = extract_shell_lines(page), find_free_port(), find_free_port()
    if not (SHARED / "datasets").is_dir() and any(map(OFFICIAL_DATASET_PATTERN.search, lines)):
        pytest.skip("needs the reference data in ../shared or in TAUGRID_TEST_SHARED")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TAUGRID_DATA": str(SHARED / "datasets"),
        "TAUGRID_SERVICE": f"http://127.0.0.1:{service_port}",
        "OPENAI_API_KEY": "none",
        **dict.fromkeys(("HOSTED_VLLM_API_BASE", "OPENAI_BASE_URL", "OPENAI_API_BASE"), model_url),
    }
    script = build_script(lines, model_url, tool_server_port, service_port)
    assert_command_succeeds(["bash", "-xc", script], tmp_path, environment)
    for example in extract_python_examples(page):
        assert_command_succeeds([sys.executable, "-c", example], tmp_path, environment)
    if page.name == "tutorial.md":
        assert_tutorial_results(tmp_path / "runs")


def assert_tutorial_results(runs_directory):
    """Check the results that the tutorial's text states."""
    reliable, lossy = taugrid.load(runs_directory / "reliable"), taugrid.load(runs_directory / "lossy")
    assert taugrid.metrics(reliable)["passed"] == 30
    failed_task_ids = [episode.task_id for episode in lossy.episodes if episode.reward == 0]
    assert len(failed_task_ids) == 3
    assert "1" in failed_task_ids
    assert taugrid.compare(reliable, lossy)["verdict"] == "no_difference"


def extract_anchors(page):
    prose = re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, REPOSITORY / "examples" / "clinic" / "README.md"],
    ids=lambda page: str(page.relative_to(REPOSITORY)),
)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (linked_path := page.parent / (target or page.name)).exists(), target
        assert not anchor or anchor in extract_anchors(linked_path), f"{target}#{anchor}"


def test_readme_links_to_every_page():
    assert [page.name for page in DOCS_PAGES if f"(docs/{page.name})" not in README.read_text()] == []


def test_python_api_page_documents_every_export():
    text = (REPOSITORY / "docs" / "python-api.md").read_text()
    assert [name for name in taugrid.__all__ if not re.search(rf"`(await )?{name}\b", text)] == []
