"""Digests of the files that `--agent-command` names, without those that the agent writes."""

import hashlib
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from dotenv import dotenv_values

from taugrid.util.hashing import compute_fingerprint
from taugrid.util.redaction import remove_secrets
from taugrid_domains.kit.inputs import Json

_SHELL = re.compile(r"(ba|da|z|k|a)?sh")
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_WRAPPERS = {"env", "exec", "nohup", "time", "command"}
# Upgrading one of these does not edit the agent.
_RUNTIME = re.compile(
    rf"{_SHELL.pattern}|{_PYTHON.pattern}|uvx?|poetry|pipx|conda|node|np[mx]|deno|bun|java|ruby|go|cargo|docker"
)
_SYSTEM_PATHS = ("/bin/", "/usr/bin/", "/dev/", "/proc/")
_OUTPUT_OPTION = re.compile(
    r"(.*[-_])?(o|logs?|out|output|stdout|stderr|trace|transcript)([-_]?(file|path|to))?", re.IGNORECASE
)
_ASSIGNMENT = re.compile(r"\w+=")
_SEPARATOR = re.compile(r"[;&|()]+")
_LOCATE_MODULE = (
    "import importlib.util, sys; spec = importlib.util.find_spec(sys.argv[1]); "
    "print(*spec.submodule_search_locations or [spec.origin], sep='\\n')"
)
_LOCATE_TIMEOUT_SECONDS = 60

_CODE_SUFFIXES = {".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".go", ".jar"}
_CONFIG_SUFFIXES = {
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".conf",
    ".j2",
    ".jinja",
    ".prompt",
    ".json",
    ".md",
}
_LOG_SUFFIXES = {".log", ".out", ".err", ".pid"}
_UNREADABLE = "unreadable"

log = logging.getLogger(__name__)


def _split_script(script: str) -> list[str]:
    lexer = shlex.shlex(script.replace("\\\n", " ").replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # Shell syntax that shlex lacks, such as an apostrophe in a comment.
        return script.split()


def _expand_scripts(words: Sequence[str]) -> list[str]:
    """`words`, with the script of each `sh -c` replaced by its own words."""
    expanded: list[str] = []
    has_shell = False
    for previous, word in zip(["", *words], words, strict=False):
        if has_shell and re.fullmatch(r"-[a-z]*c", previous):
            expanded += [";", *_expand_scripts(_split_script(word)), ";"]
            has_shell = False
        else:
            expanded.append(word)
            has_shell |= bool(_SHELL.fullmatch(Path(word).name))
    return expanded


def _resolve_path(text: str, directory: Path) -> Path:
    return directory / os.path.expanduser(os.path.expandvars(text))  # noqa: PTH111 (Path's raises on ~typo)


def _list_package(name: str, location: Path) -> Iterator[tuple[str, Path]]:
    if location.is_file():
        yield location.name, location
    for directory, subdirectories, file_names in os.walk(location):
        subdirectories[:] = [each for each in subdirectories if each.isidentifier() and each != "__pycache__"]
        for path in (Path(directory, each) for each in file_names if not each.startswith(".")):
            yield str(name / path.relative_to(location)), path


def _list_module(
    module: str, interpreter: str, directory: Path, variables: dict[str, str]
) -> Iterator[tuple[str, Path]]:
    """The files of the top-level package of `module`, which `interpreter` locates without importing it."""
    package = module.partition(".")[0]
    try:
        process = subprocess.run(
            [interpreter, "-c", _LOCATE_MODULE, package],
            cwd=directory,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LOCATE_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):  # The command fails in the same way, and reports it.
        return
    for location in os.fsdecode(process.stdout).splitlines():
        yield from _list_package(package, directory / location)


def _is_output(previous: str, word: str) -> bool:
    option = word.partition("=")[0] if "=" in word else previous if previous.startswith("-") else ""
    return previous == "tee" or previous.endswith(">") or bool(_OUTPUT_OPTION.fullmatch(option))


def _find_candidates(words: Sequence[str]) -> Iterator[tuple[str, Path]]:
    directory, variables = Path(), {}
    interpreter, is_program = None, True
    for previous, word in zip(["", *words], words, strict=False):
        if _SEPARATOR.fullmatch(word):
            interpreter, is_program = None, True
            continue
        if _ASSIGNMENT.match(word):
            name, _, value = word.partition("=")
            variables[name] = os.path.expandvars(value)
        elif is_program and word not in _WRAPPERS:
            is_program = False
            if "/" not in word and (program := shutil.which(word)):
                yield word, Path(program)
        if previous in ("cd", "--directory", "--chdir"):
            directory = _resolve_path(word, directory)
        elif _PYTHON.fullmatch(Path(word).name):
            interpreter = os.path.expanduser(os.path.expandvars(word))  # noqa: PTH111
        elif word == "uv":
            interpreter = sys.executable
        elif interpreter and (previous == "-m" or re.fullmatch(r"-m[\w.]+", word)):
            module = word if previous == "-m" else word.removeprefix("-m")
            yield from _list_module(module, interpreter, directory, variables)
            interpreter = None
        elif not _is_output(previous, word):
            for text in filter(
                None, dict.fromkeys([word, word.partition("=")[2], *re.split("[=:,@]", word)])
            ):
                path = _resolve_path(text, directory)
                if os.path.isfile(path / "__main__.py"):  # noqa: PTH113
                    yield from _list_package(text, path)
                yield (text if Path(text).is_absolute() else str(directory / text)), path


def find_command_files(words: Sequence[str]) -> dict[str, Path]:
    """Each file, by a name that does not depend on where the command is run."""
    return {
        name.encode(errors="replace").decode(): path.absolute()
        for name, path in _find_candidates(_expand_scripts(words))
        # Path.is_file raises on a word that is too long to be a file name, such as a prompt.
        if os.path.isfile(path)  # noqa: PTH113
        and not (_RUNTIME.fullmatch(path.name) or str(path).startswith(_SYSTEM_PATHS))
    }


@cache
def _hash_version(path: Path, version: tuple[int, ...]) -> str:
    """`version` is only the cache key."""
    if ".env" in (path.name, path.suffix):  # Credentials may change between resumes.
        return compute_fingerprint(
            remove_secrets(dict(dotenv_values(path, interpolate=False, encoding="latin-1")))
        )
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _hash_file(path: Path | None) -> str:
    if path is None:
        return _UNREADABLE
    try:
        status = path.stat()
        return _hash_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return _UNREADABLE


def _is_code(path: Path) -> bool:
    return path.suffix in _CODE_SUFFIXES or (not path.suffix and os.access(path, os.X_OK))


class AgentFiles:
    def __init__(self, words: Sequence[str], recorded_digests: Json | None) -> None:
        self._paths = find_command_files(words)
        self._is_first_update = recorded_digests is None
        # A file that the record lacks was created after the run started, so the agent does not depend on it.
        if recorded_digests is None:
            recorded_digests = {
                name: True
                for name, path in self._paths.items()
                if path.suffix not in _LOG_SUFFIXES or _is_code(path)
            }
        self.digests: Json = {
            name: digest and _hash_file(self._paths.get(name)) for name, digest in recorded_digests.items()
        }
        """A value of `RunInfo.agent_files`."""

    def update_digests(self) -> None:
        """Call after an episode. A changed file is the agent's output, unless it is source code."""
        for name, path in self._paths.items():
            if self.digests.get(name) and (digest := _hash_file(path)) != self.digests[name]:
                # A configuration format that the agent writes has changed by the end of the first episode.
                is_source = _is_code(path) or (path.suffix in _CONFIG_SUFFIXES and not self._is_first_update)
                self.digests[name] = digest if is_source else None
                if not (is_source or self._is_first_update):
                    log.warning("%s changed during the run. It now counts as the agent's output.", name)
        self._is_first_update = False
