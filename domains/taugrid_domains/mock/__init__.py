"""Mock: a to-do list. The smallest example of a domain, with tools for both sides."""

from taugrid_domains.kit import Domain
from taugrid_domains.mock.records import Mock
from taugrid_domains.mock.tools import agent, user

DOMAIN = Domain(name="mock", database=Mock, agent=agent, user=user, revision=1)
