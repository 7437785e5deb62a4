"""The authoring API: the classes for defining a domain. See docs/custom-domains.md."""

from taugrid_domains.kit.domain import Domain
from taugrid_domains.kit.editions import Quirk
from taugrid_domains.kit.state import Database, Table
from taugrid_domains.kit.toolkit import Refusal, Toolkit, Whole

__all__ = ["Database", "Domain", "Quirk", "Refusal", "Table", "Toolkit", "Whole"]
