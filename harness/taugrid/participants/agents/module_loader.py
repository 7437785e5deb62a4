"""Importing a custom agent's code."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import BadInput, describe_exception, read_bytes

_MAX_ERROR_LENGTH = 500


def sanitize_error(message: str, arguments: dict[str, object]) -> str:
    """Return `message` redacted, truncated and encodable as UTF-8."""
    return redact_secrets(message, arguments)[:_MAX_ERROR_LENGTH].encode(errors="replace").decode()


def _add_import_directory(directory: Path) -> None:
    # Last, so that a file there cannot shadow a module that taugrid imports later.
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()


def _run_file(path: Path, source: bytes) -> ModuleType:
    module = sys.modules[f"_own_{path.stem}"] = ModuleType(f"_own_{path.stem}")
    module.__file__ = str(path)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def load_module(name: str) -> ModuleType:
    """Import a `.py` file, or a module that is installed or in the working directory."""
    path = Path(name).resolve() if name.endswith(".py") else None
    source = read_bytes(path) if path else b""
    _add_import_directory(path.parent if path else Path.cwd())
    try:
        with redirect_stdout(sys.stderr):
            return _run_file(path, source) if path else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise BadInput(
                f'there is no module "{name}" here or installed. Name its file, as in path/to/file.py:Class.'
            ) from None
        source_path = path or Path(name.replace(".", "/") + ".py").resolve()
        raise BadInput(
            f"cannot load {name}. {sanitize_error(describe_exception(error, {source_path}, whole=True), {})}"
        ) from None


def _iterate_imported_names(module: ModuleType, path: Path) -> Iterator[str]:
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _get_source_path(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and file.endswith(".py") else None


def find_source_files(module: ModuleType) -> set[Path]:
    """Return the file of `module`, and those it imports, transitively, from its package or directory."""
    if (root_file := _get_source_path(module)) is None:
        return set()
    package = module.__name__.partition(".")[0]
    source_files, pending = {root_file}, [(module, root_file)]
    while pending:
        for name in _iterate_imported_names(*pending.pop()):
            imported, top_level_name = sys.modules.get(name), name.partition(".")[0]
            if imported and (file := _get_source_path(imported)) and file not in source_files:
                is_sibling = file.parent == root_file.parent or file.is_relative_to(
                    root_file.parent / top_level_name
                )
                if top_level_name == package or (is_sibling and root_file.parent.name != "site-packages"):
                    source_files.add(file)
                    pending.append((imported, file))
    return source_files
