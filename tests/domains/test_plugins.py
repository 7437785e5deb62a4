"""Error messages for mistakes in a custom domain."""

import json
from itertools import count

import pytest

from taugrid.audit import audit
from taugrid.cli.scaffold import write_project
from taugrid.data.catalog import find_dataset
from taugrid_domains.kit.generation import generate
from taugrid_domains.kit.inputs import BadInput
from taugrid_domains.kit.registry import load_domain
from taugrid_domains.kit.runtime.environment import LocalEpisode, TaskEnvironment
from taugrid_domains.kit.runtime.executor import ToolExecutor

_project_numbers = count()


class Project:
    """A scaffolded project. Each instance has a unique name, because a process imports a package once."""

    def __init__(self, directory):
        self.name, self.directory = f"gym{next(_project_numbers)}", directory
        self.package = directory / f"{self.name}_domain"
        write_project(self.name, directory)

    def edit_file(self, file, old, new):
        """Replace the first `old` in `file` with `new`, and return the line number."""
        before, found, after = (self.package / file).read_text().partition(old)
        assert found
        (self.package / file).write_text(before + new + after)
        return before.count("\n") + 1

    def collect_problems(self):
        try:
            return " ".join(finding.detail for finding in audit(find_dataset(self.name)).findings)
        except BadInput as error:
            return str(error)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUGRID_DOMAINS", str(tmp_path))
    return Project(tmp_path)


CANCEL_DEFINITION = "@agent.write\ndef cancel_membership(db: Records, member_id: str)"


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("tools.py", "agent = Toolkit()", "import no_such_module", "No module named 'no_such_module'"),
        ("tools.py", "agent = Toolkit()", "agent = = 1", "SyntaxError"),
        ("tools.py", "agent = Toolkit()", "raise SystemExit(0)", "SystemExit"),
        (
            "tools.py",
            CANCEL_DEFINITION,
            CANCEL_DEFINITION.replace(": str", ""),
            '"member_id" must be a plain parameter with a type',
        ),
        (
            "tools.py",
            CANCEL_DEFINITION,
            CANCEL_DEFINITION.replace("db: Records, ", ""),
            "first parameter must be the database",
        ),
        ("tools.py", CANCEL_DEFINITION, CANCEL_DEFINITION.replace("def", "async def"), "cannot be async"),
        ("tools.py", 'member["status"] = "cancelled"', "1 / 0", "ZeroDivisionError"),
        (
            "records.py",
            "class Records(Database):",
            "class Records(Database):\n    x: Table[int]",
            "TypedDict",
        ),
        (
            "data/db.json",
            '"owed": 69.0',
            '"owed": "a lot"',
            "members M3: owed: Input should be a valid number",
        ),
        ("data/db.json", '"owed": 69.0', '"owed": 69.0, "age": 3', 'has the undeclared field "age"'),
        ("data/db.json", '"members"', '"member"', 'Did you mean "members"?'),
    ],
)
def test_domain_error_names_the_file_and_line(project, file, old, new, message):
    line = project.edit_file(file, old, new)
    problems = project.collect_problems()
    assert f"{project.package / file}, line {line}: " in problems
    assert message in problems


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("__init__.py", "DOMAIN =", "DOMIAN =", "__init__.py must set DOMAIN to a Domain"),
        ("__init__.py", 'name="gym', 'name="other', "Use the name in pyproject.toml"),
        ("__init__.py", "agent=agent", "agent=[agent]", "must be a Toolkit"),
        ("__init__.py", "agent=agent", 'agent=agent, unordered=frozenset({"a.b"})', "which is not a field"),
        (
            "tools.py",
            '= "cancelled"',
            '= "gone"',
            "cancel_membership stored a record that does not fit its type",
        ),
        ("tools.py", "            return member", "            return {1}", "must return text or JSON"),
        ("../pyproject.toml", "taugrid.domains", "other", "declares no domain"),
        ("../pyproject.toml", '_domain:DOMAIN"', '_other:DOMAIN"', "which is not in the project directory"),
        ("../pyproject.toml", '"]\ngym', '"]\nretail = "tests"\ngym', "which is built in"),
    ],
)
def test_domain_error_describes_the_mistake(project, file, old, new, message):
    project.edit_file(file, old, new)
    assert message in project.collect_problems()


def test_failed_import_can_be_retried_in_the_same_process(project):
    project.edit_file("tools.py", "agent = Toolkit()", "agent = Tolkit()")
    assert "NameError" in project.collect_problems()
    project.edit_file("tools.py", "Tolkit", "Toolkit")
    assert project.collect_problems() == ""


def test_fingerprint_rejects_code_edited_after_import(project):
    assert find_dataset(project.name).fingerprint
    project.edit_file("tools.py", "End a membership", "Close a membership")
    with pytest.raises(BadInput, match="has changed since this process loaded it"):
        _ = find_dataset(project.name).fingerprint


def test_tools_file_may_change_descriptions_but_must_match_the_code(project):
    tools = load_domain(project.name).describe_tools()
    tools["agent"][-1]["function"]["description"] = "Reworded."
    (project.package / "data" / "tools.json").write_text(json.dumps(tools))
    assert find_dataset(project.name).get_schemas("agent")[-1]["function"]["description"] == "Reworded."
    del tools["agent"][-1]
    (project.package / "data" / "tools.json").write_text(json.dumps(tools))
    assert 'disagree about the agent\'s tool "cancel_membership"' in project.collect_problems()


def test_domain_output_is_redirected_to_stderr(project, capsys):
    project.edit_file("tools.py", "agent = Toolkit()", 'agent = Toolkit(); print("loading")')
    project.edit_file("tools.py", "    return member\n", '    print("calling")\n    return member\n')
    assert project.collect_problems() == ""
    captured = capsys.readouterr()
    assert (captured.out, set(captured.err.split())) == ("", {"loading", "calling"})


def test_project_loads_with_bom_crlf_and_src_layout(project):
    for file in (file for file in project.directory.rglob("*") if file.is_file()):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    (project.directory / "src").mkdir()
    project.package.rename(project.directory / "src" / project.package.name)
    assert project.collect_problems() == ""


GENERATOR_SOURCE = """import uuid
from taugrid_domains.kit.generation import pack
from . import DOMAIN

def generate(seed=0):
    return pack(DOMAIN, db={}, tasks=[], splits={}, policy="Be kind.")
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("db={}", "db=1 / 0", r"generator\.py, line 6: ZeroDivisionError"),
        ("def generate", "def make", r"needs a function generate\(seed"),
        ("return pack", "pack", "must return the result of pack"),
        ('"Be kind."', "uuid.uuid4().hex", "two versions of policy.md"),
        ("db={}", 'db={"plans": {"p": {"plan_id": "p"}}}', "plans p: monthly_price"),
        ("tasks=[]", 'tasks=[{"id": "a"}, {"id": "a"}]', "two tasks with the id"),
    ],
)
def test_generator_error_describes_the_mistake(project, old, new, message):
    (project.package / "generator.py").write_text(GENERATOR_SOURCE.replace(old, new))
    with pytest.raises(BadInput, match=message):
        find_dataset(f"fresh-{project.name}")


def test_generate_without_a_generator_suggests_adding_one(project):
    with pytest.raises(BadInput, match=r"Add a generator\.py"):
        generate(project.name)


def start_episode(project, task_id="cancel"):
    dataset = find_dataset(project.name)
    return LocalEpisode(TaskEnvironment(ToolExecutor(dataset), dataset.tasks[task_id]))


@pytest.mark.parametrize(
    ("statement", "exception_type"),
    [
        ("int(text)", "ValueError"),
        ("open(__file__ + text)", "FileNotFoundError"),
        ("raise RuntimeError(f'see {__file__}')", "RuntimeError"),
        ("raise RuntimeError('\\ud800')", "RuntimeError"),
        ("raise SystemExit(text)", "SystemExit"),
        ("return {text}", "TypeError"),
        ("return '\\ud800'", "UnicodeEncodeError"),
        ("db.members['M1']['owed'] = text", "ValidationError"),
        ("db.members['M9'] = text", "TypeError"),
        ("db.members[9] = db.members['M1']", "TypeError"),
    ],
)
def test_tool_exception_returns_an_error_and_discards_writes(project, statement, exception_type):
    body = f"    db.members['M2']['owed'] = 5\n    {statement}\n"
    tool = f"@agent.write\ndef note(db: Records, text: str):\n{body}"
    project.edit_file("tools.py", CANCEL_DEFINITION, f"{tool}\n{CANCEL_DEFINITION}")
    episode = start_episode(project)
    output = episode.call_tool("agent", "note", {"text": "x"})
    assert (output.error, output.writes, episode.compute_outcome().changes) == (True, {}, {})
    assert output.content.startswith(f"Error: note failed, and nothing was changed. {exception_type}")
    assert project.package.name.encode() not in output.content.encode()
    assert output.exception.startswith(f"{project.package / 'tools.py'}, line ")
    assert exception_type.encode() in output.exception.encode()


def test_custom_domain_checks_argument_types_in_an_official_edition(project):
    project.edit_file("data/dataset.json", '"fresh"', '"tau2"')
    output = start_episode(project).call_tool("agent", "cancel_membership", {"member_id": 1})
    assert output.content.startswith("Error: Invalid arguments for cancel_membership")
