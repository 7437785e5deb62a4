"""Two minimal synthetic repositories with the layouts of τ¹ and τ², and an HTTP mirror that serves them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from taugrid.util.hashing import compute_sha256

COMMIT = "c0ffee" + "0" * 34

_TAU2_AGENTS = '''
AGENT_INSTRUCTION = """
Be brief.
""".strip()
AGENT_GT_INSTRUCTION = "Follow the steps."
AGENT_SOLO_INSTRUCTION = "Finish with {stop_function_name}."
SYSTEM_PROMPT = "{agent_instruction}|{domain_policy}"
SYSTEM_PROMPT_GT = SYSTEM_PROMPT + "|{resolution_steps}"
SYSTEM_PROMPT_SOLO = SYSTEM_PROMPT + "|{ticket}"

class LLMGTAgent:
    def make_agent_instructions_from_actions(self):
        yield f"{i + 1}) " + self.make_agent_instructions_from_action(
            action=action, include_function_args=self.provide_function_args
        )

    def make_agent_instructions_from_action(action):
        if side == "user":
            return f"ask for {action.get_func_format()}", f"ask for {action.name}"
        if side == "assistant":
            return f"do {action.get_func_format()}", f"do {action.name}"

class LLMSoloAgent:
    STOP_FUNCTION_NAME = "finish"
    STOP_TOKEN = "<end>"

    def add_stop_tool(self):
        def finish():
            """Close the ticket."""
'''

_TAU2_TOOLS = '''
from tau2.domains.mock.data_model import Colour, Size, Tag as Label

class Tools:
    def helper(self, anything: NeverDefined): ...

    @is_tool(ToolType.WRITE)
    def paint(self, colour: Colour, labels: List[Label | dict], size: "Size" = "small", coats: int = 2):
        """Paint the shed
        and its door.

        Args:
            colour: Which paint.

        Returns:
            Nothing that a model is told of.
        """

    @is_tool(tool_type=ToolType.GENERIC, mutates_state=True)
    def ring(self): ...
'''

_TAU2_TYPES = '''
Size = Literal["small", "large"]

class Colour(str, Enum):
    RED = "red"
    BLUE = "blue"

class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")

class Tag(Strict):
    """Hangs on the door."""

    text: str = Field(description="What it says")
    ink: Optional[Colour] = Field(Colour.BLUE)
    notes: list[str] = Field(default_factory=list)
'''

TAU2 = {
    "LICENSE": "Free to use.\n",
    "data/tau2/domains/mock/db.json": '{\n"sheds": {}\n}\n',
    "data/tau2/domains/mock/user_db.json": '{"bells": {}}\n',
    "data/tau2/domains/mock/policy.md": "Paint sheds.\nNothing else.\n",
    "data/tau2/domains/mock/policy_solo.md": "Paint alone.\n",
    "data/tau2/domains/mock/tasks.json": '[{"id": "red", "user_scenario": {"instructions": "Want red."}}]\n',
    "data/tau2/domains/mock/split_tasks.json": '{"base": ["red"]}\n',
    "data/tau2/user_simulator/simulation_guidelines.md": "Own a shed.\n",
    "data/tau2/user_simulator/simulation_guidelines_tools.md": "Own a shed and a bell.\n",
    "src/tau2/agent/llm_agent.py": _TAU2_AGENTS,
    "src/tau2/domains/mock/tools.py": _TAU2_TOOLS,
    "src/tau2/domains/mock/data_model.py": _TAU2_TYPES,
    "src/tau2/domains/mock/user_tools.py": 'class Mine:\n @is_tool()\n def look(self):\n  "Look outside."\n',
    "src/tau2/config.py": """
WARMTH = -0.5
DEFAULT_LLM_NL_ASSERTIONS = "referee"
DEFAULT_LLM_NL_ASSERTIONS_ARGS = {"temperature": WARMTH}
""",
    "src/tau2/environment/toolkit.py": """
class ToolKitBase:
    def use_tool(self, tool_name):
        raise KeyError(f"no {tool_name} here")
""",
    "src/tau2/evaluator/evaluator_nl_assertions.py": """
class NLAssertionsEvaluator:
    def evaluate_nl_assertions():
        system_prompt = "Rule fairly."
        return f"{message.role}> {message.content}", f"{nl_assertions} in {trajectory_str}?"
""",
    "src/tau2/orchestrator/orchestrator.py": 'DEFAULT_FIRST_AGENT_MESSAGE = Message(content="Yes?")\n',
    "src/tau2/user/user_simulator.py": 'SYSTEM_PROMPT = "Play {instructions}"\n',
    "src/tau2/user/user_simulator_base.py": 'STOP = "<end>"\nTRANSFER = "<moved>"\nOUT_OF_SCOPE = "<lost>"\n',
}

_TAU1_USERS = """
class LLMUserSimulationEnv:
    def build_system_prompt(self, instruction):
        instruction_display = "[" + instruction + "]" if instruction else ""
        return f"Play {instruction_display}"

    def reset(self, instruction):
        self.messages = [self.build_system_prompt(instruction=instruction), {"content": "Yes?"}]

class ReactUserSimulationEnv:
    def build_system_prompt(self, instruction):
        return f"Ponder {instruction_display}", f"({instruction})"

class VerifyUserSimulationEnv:
    def __init__(self, max_attempts=7): ...

class ReflectionUserSimulationEnv:
    def __init__(self, *, max_attempts=4): ...

def map_role_label(role):
    if role == "user":
        return "Guest"

def verify():
    return f"{map_role_label(message['role'])}> {message['content']}", f"Is {response} fit for {transcript}?"

def reflect():
    return f"Mend {response} for {transcript}."
"""


def _build_tau1_tool_source(name):
    info = {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    return f"class {name.title()}:\n def get_info():\n  return {info}\n"


TAU1 = {
    "LICENSE": "Free to use.\n",
    "few_shot_data/MockAirlineDomainEnv-few_shot.jsonl": '{"messages_display": "user: hello"}\n',
    "tau_bench/types.py": 'RESPOND_ACTION_NAME = "say"\n',
    "tau_bench/envs/user.py": _TAU1_USERS,
    "tau_bench/envs/base.py": """
class Env:
    def step(self, action):
        return "<end>" in observation, f"no {action.name} here"
""",
    "tau_bench/agents/chat_react_agent.py": """
from tau_bench.types import RESPOND_ACTION_NAME

class ChatReActAgent:
    def __init__(self):
        self.text = instruction + wiki + "|" + json.dumps(tools_info)

    def solve(self):
        return "Result: " + obs

ACT_INSTRUCTION = f'Use {{"name": "{RESPOND_ACTION_NAME}"}}. '
REACT_INSTRUCTION = "Think. " + ACT_INSTRUCTION
""",
    "tau_bench/agents/few_shot_agent.py": """
class FewShotToolCallingAgent:
    def __init__(self, num_few_shots=1): ...

    def solve(self):
        few_shots = "; ".join(f"{i + 1}={display}" for i, display in drawn)
        return f"{self.wiki} like {few_shots}"
""",
    "tau_bench/envs/airline/env.py": """
class MockAirlineDomainEnv:
    def __init__(self):
        self.terminate_tools = ["send_kite"]
""",
    "tau_bench/envs/airline/rules.py": 'RULES = ["Mind " "the wind."]\n',
    "tau_bench/envs/airline/wiki.md": "Fly kites.\n",
    "tau_bench/envs/airline/tasks_test.py": """
TASKS = [
    Task(annotator="x", user_id="ann", instruction="Want a kite.", outputs=["3"],
         actions=[Action(name="send_kite", kwargs={"count": 3, "price": 25.0})]),
]
""",
    "tau_bench/envs/airline/data/flights.json": '{"F1": {"price": 25.0, "seats": 25}}',
    "tau_bench/envs/airline/data/reservations.json": "{}",
    "tau_bench/envs/airline/data/users.json": '{"ann": {}}',
    "tau_bench/envs/airline/tools/__init__.py": """
from .get_kite import Get_Kite
from .send_kite import Send_Kite

ALL_TOOLS = [Send_Kite, Get_Kite]
""",
    "tau_bench/envs/airline/tools/get_kite.py": _build_tau1_tool_source("get_kite"),
    "tau_bench/envs/airline/tools/send_kite.py": _build_tau1_tool_source("send_kite"),
}


def write_checkouts(root):
    """Write both repositories and their pins. Running any of their Python files would create `root/ran`."""
    execution_marker = f"open({str(root / 'ran')!r}, 'w').close()\n"
    pins = []
    for edition, domain, files in (("tau1", "airline", TAU1), ("tau2", "mock", TAU2)):
        pins += [f"[{edition}]", f'repository = "tests/{edition}"', f'commit = "{COMMIT}"', "common = {}"]
        pins.append(f"[{edition}.{domain}]")
        for path, text in files.items():
            data = (execution_marker + text if path.endswith(".py") else text).encode()
            (root / edition / path).parent.mkdir(parents=True, exist_ok=True)
            (root / edition / path).write_bytes(data)
            pins.append(f'{json.dumps(path)} = "{compute_sha256(data)}"')
    (root / "pins.toml").write_text("\n".join(pins), encoding="utf-8")


class _MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        if self.server.error_statuses:
            self.send_response(self.server.error_statuses.pop(0))
            self.send_header("Retry-After", str(self.server.retry_after))
            self.end_headers()
            return
        repository, path = self.path[1:].split(f"/{COMMIT}/")
        file = self.server.root / repository.removeprefix("tests/") / path
        if not file.is_file():
            self.send_error(404)
            return
        data = file.read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if path == self.server.cut_short else data)

    def log_message(self, *_):
        pass


@contextmanager
def serve_mirror(root):
    """Serve `root` on loopback. Paths are recorded in `requested`, and the file `cut_short` is truncated."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _MirrorHandler) as server:
        server.root, server.requested, server.cut_short = root, [], None
        server.error_statuses, server.retry_after = [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
