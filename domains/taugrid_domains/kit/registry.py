"""Look up built-in and custom domains by name."""

import importlib

from taugrid_domains.kit.domain import Domain, list_built_in_domains
from taugrid_domains.kit.inputs import BadInput, suggest_name
from taugrid_domains.kit.plugins.discovery import DOMAINS_VARIABLE, Plugin, discover_plugins
from taugrid_domains.kit.plugins.loader import ImportedPlugin, import_plugin


def find_custom_domains() -> dict[str, Plugin]:
    """Return the domains that are installed or listed in TAUGRID_DOMAINS, by name.

    Raises:
        BadInput: A listed project is invalid, or uses the name of a built-in domain.
    """
    plugins = discover_plugins()
    for name in plugins.keys() & list_built_in_domains():
        if project := plugins.pop(name).project:
            raise BadInput(f'{project} declares the domain "{name}", which is built in. Rename it.')
    return plugins


def list_domain_names() -> list[str]:
    return [*list_built_in_domains(), *find_custom_domains()]


def _import_custom_domain(name: str) -> ImportedPlugin:
    if (plugin := find_custom_domains().get(name)) is None:
        raise BadInput(
            f'there is no domain "{name}". {suggest_name(name, list_domain_names())} '
            f"For a custom domain, install it or add its project directory to {DOMAINS_VARIABLE}."
        )
    return import_plugin(plugin)


def load_domain(name: str) -> Domain:
    """Import a domain. `name` may be untrusted, because it only selects from `list_domain_names()`.

    Raises:
        BadInput: The domain is unknown, or its code is invalid.
    """
    if name not in list_built_in_domains():
        return _import_custom_domain(name).domain
    domain: Domain = importlib.import_module(f"taugrid_domains.{name}").DOMAIN
    return domain


def get_code_version(name: str) -> str:
    """Return a hash of a custom domain's source code, or "" for a built-in domain."""
    return "" if name in list_built_in_domains() else _import_custom_domain(name).get_version()
