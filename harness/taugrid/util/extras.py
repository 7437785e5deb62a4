"""Checks for the libraries that only an extra installs."""

from importlib.util import find_spec

from taugrid_domains.kit.inputs import BadInput

_EXTRA_BY_MODULE = {"docker": "sweeps", "kubernetes": "sweeps", "pandas": "pandas", "psycopg": "postgres"}


def is_installed(module_name: str) -> bool:
    return find_spec(module_name) is not None


def require_module(module_name: str, feature: str) -> None:
    """Check that an optional library is installed, without importing it.

    Args:
        module_name: The library's top-level module.
        feature: What needs the library, as the subject of the error message.

    Raises:
        BadInput: The library is missing. The message has the command that installs its extra.
    """
    if not is_installed(module_name):
        raise BadInput(
            f"{feature} requires the {module_name} package, which is not installed. "
            f"Run: pip install 'taugrid[{_EXTRA_BY_MODULE[module_name]}]'"
        )
