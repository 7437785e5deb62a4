"""Telecom: the agent works on the carrier's records while the user works on their phone."""

from taugrid_domains.kit import Domain
from taugrid_domains.telecom import carrier_helpers, carrier_tools, phone_helpers, phone_tools
from taugrid_domains.telecom.database import Telecom, build_tables
from taugrid_domains.telecom.sync import sync_state

DOMAIN = Domain(
    name="telecom",
    database=Telecom,
    agent=carrier_tools.tools | carrier_helpers.helpers,
    user=phone_tools.tools | phone_helpers.helpers,
    tables=build_tables,
    sync=sync_state,
    revision=1,
)
