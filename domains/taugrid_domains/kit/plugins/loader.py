"""Import a custom domain, and track the version of its source code."""

import hashlib
import importlib
import importlib.util
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

from taugrid_domains.kit.domain import Domain
from taugrid_domains.kit.inputs import BadInput, describe_exception, read_bytes
from taugrid_domains.kit.plugins.discovery import Plugin
from taugrid_domains.kit.plugins.validation import validate_domain


class _UncachedLoader(machinery.SourceFileLoader):
    """Bypasses the bytecode cache, which misses an edit with the same file size and mtime second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _list_source_files(root: Path) -> list[Path]:
    # An editor's lock file, such as .#tools.py, is not a module.
    return (
        [root] if root.is_file() else sorted(path for path in root.rglob("*.py") if path.stem.isidentifier())
    )


def _hash_source_files(root: Path) -> str:
    digest = hashlib.sha256()
    for file in _list_source_files(root):
        source = read_bytes(file).replace(b"\r\n", b"\n")
        digest.update(os.fsencode(file.relative_to(root)) + hashlib.sha256(source).digest())
    return digest.hexdigest()


def _import_module(plugin: Plugin, root: Path) -> ModuleType:
    """Import the plugin without changing `sys.path`, so that sibling files cannot shadow other modules."""

    def create_finder(directory: Path) -> machinery.FileFinder:
        extension_loader = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES
        return machinery.FileFinder(str(directory), extension_loader, (_UncachedLoader, [".py"]))

    if root.is_dir():
        sys.path_importer_cache.update(
            {str(path.parent): create_finder(path.parent) for path in _list_source_files(root)}
        )
    if plugin.top_level_package not in sys.modules and (
        spec := create_finder(root.parent).find_spec(plugin.top_level_package)
    ):
        package = sys.modules[plugin.top_level_package] = importlib.util.module_from_spec(spec)
        try:
            if spec.loader:
                spec.loader.exec_module(package)
        except BaseException:
            for name in [name for name in sys.modules if name.partition(".")[0] == plugin.top_level_package]:
                del sys.modules[name]
            raise
    return importlib.import_module(plugin.module)


@dataclass(frozen=True)
class ImportedPlugin:
    """A validated custom domain, with the hash of its source code at import time."""

    domain: Domain
    root: Path
    digest: str

    @property
    def files(self) -> set[Path]:
        return set(_list_source_files(self.root))

    def get_version(self) -> str:
        """Return the hash of the imported code. Raises `BadInput` if the files have changed since."""
        if _hash_source_files(self.root) != self.digest:
            raise BadInput(
                f"the code in {self.root} has changed since this process loaded it. Restart the process."
            )
        return self.digest


@cache
def import_plugin(plugin: Plugin) -> ImportedPlugin:
    """Import and validate a custom domain, once per process.

    Raises:
        BadInput: The import fails, or the module does not define a valid `Domain`.
    """
    error_prefix = f'cannot load the domain "{plugin.name}".'
    if (root := plugin.root) is None:
        raise BadInput(
            f'{error_prefix} Its entry point names "{plugin.module}", '
            "which does not exist. Reinstall the package."
        )
    digest, source_files = _hash_source_files(root), set(_list_source_files(root))
    try:
        with redirect_stdout(sys.stderr):
            module = _import_module(plugin, root)
    except (Exception, SystemExit) as error:
        raise BadInput(f"{error_prefix} {describe_exception(error, source_files)}") from None
    module_file = getattr(module, "__file__", None)
    if module_file is None or not Path(module_file).resolve().is_relative_to(root):
        raise BadInput(
            f'{error_prefix} "{plugin.module}" is {module_file or "no file"}, and not a module in {root}. '
            "Give the package an __init__.py, and a name that no other package uses."
        )
    if not isinstance(domain := getattr(module, plugin.attribute, None), Domain):
        raise BadInput(
            f"{error_prefix} {module_file} must set {plugin.attribute} to a Domain. "
            f'Add: {plugin.attribute} = Domain(name="{plugin.name}", database=…, agent=…)'
        )
    if domain.name != plugin.name:
        raise BadInput(
            f'{error_prefix} {module_file} sets name="{domain.name}". Use the name in pyproject.toml.'
        )
    try:
        return ImportedPlugin(validate_domain(domain, source_files), root, digest)
    except BadInput as error:
        raise BadInput(f"{error_prefix} {error}") from None
