"""Render and write the project template of `taugrid new-domain`."""

import re
from pathlib import Path
from string import Template

from taugrid.data.catalog import OFFICIAL, get_canonical_name
from taugrid_domains.kit.domain import list_built_in_domains
from taugrid_domains.kit.inputs import BadInput

_TEMPLATE_DIRECTORY = Path(__file__).with_name("template")
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_MAX_NAME_LENGTH = 40


def _check_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
        raise BadInput(
            f'"{name}" is not a valid domain name. Use up to {_MAX_NAME_LENGTH} lower-case letters, digits, '
            "- and _, as in clinic or pet-shop. Set the output directory with -o."
        )
    if name in list_built_in_domains() or get_canonical_name(name) in OFFICIAL or name.startswith("fresh-"):
        raise BadInput(f'"{name}" is reserved for a built-in domain or dataset. Choose another name.')


def render_project_files(name: str) -> dict[Path, str]:
    """Return the text of each file by its relative path. Raises `BadInput` if `name` is invalid."""
    _check_name(name)
    # The suffix keeps a domain named "calendar" or "email" from shadowing a standard library module.
    package = f"{name.replace('-', '_')}_domain"
    files = {}
    for source in sorted(_TEMPLATE_DIRECTORY.rglob("*.tmpl")):
        parts = source.relative_to(_TEMPLATE_DIRECTORY).with_suffix("").parts
        text = Template(source.read_text(encoding="utf-8")).substitute(name=name, package=package)
        files[Path(*(package if part == "package" else part for part in parts))] = text
    return files


def write_project(name: str, directory: Path) -> list[Path]:
    """Write the project for the domain `name`, and return the relative paths of its files.

    Raises:
        BadInput: `name` is invalid, or `directory` is not empty or not writable.
    """
    files = render_project_files(name)
    try:
        # Ignore hidden entries such as .git and .venv. The template has no hidden file to overwrite them.
        if directory.exists() and (
            directory.is_file() or any(entry.name[0] != "." for entry in directory.iterdir())
        ):
            raise BadInput(f"{directory} exists and is not an empty directory. Choose another with -o.")
        for path, text in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(
            f"cannot write {directory}: {error.strerror}. Choose another directory with -o."
        ) from None
    return list(files)
