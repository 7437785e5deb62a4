"""Runs an agent's command, and ends it and all its descendants when it exits or standard input closes.

It is run as a script that leads its own process group, with only the standard library. The input closes
however taugrid dies. Standard error gets the command's exit status, or else why it could not start.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_TERMINATION_TIMEOUT_SECONDS = 2


def _stop_when_input_closes(agent: "subprocess.Popen[bytes]") -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGTERM)
    time.sleep(_TERMINATION_TIMEOUT_SECONDS)
    agent.kill()


def _kill_orphans() -> None:
    """Kill adopted processes until none is left. Their children are adopted in turn."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError, IndexError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
            os.wait()


def _supervise_command(argv: list[str]) -> str:
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, the command does not inherit this.
    if sys.platform == "linux":  # So that a descendant cannot escape by leaving the group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        agent = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
    except OSError as error:
        return str(error.strerror)
    threading.Thread(target=_stop_when_input_closes, args=(agent,), daemon=True).start()
    status = agent.wait()
    _kill_orphans()
    return str(status)


if __name__ == "__main__":
    try:
        print(_supervise_command(sys.argv[1:]), file=sys.stderr, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)
