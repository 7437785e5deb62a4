"""The carrier's and the user's records as one database."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import orjson

from taugrid_domains.kit import Database, Table
from taugrid_domains.kit.editions import Rules
from taugrid_domains.kit.inputs import BadInput, Json
from taugrid_domains.kit.state import SharedTable, Writes
from taugrid_domains.telecom.carrier_records import Bill, Customer, Device, Line, Plan
from taugrid_domains.telecom.phone_records import Phone, Surroundings, VpnServer

USER = "user"
"""The id of the only record in each of the user's tables."""
_CARRIER_RECORD_KINDS = ("plan", "customer", "line", "bill", "device")


class Telecom(Database):
    plans: Table[Plan]
    customers: Table[Customer]
    lines: Table[Line]
    bills: Table[Bill]
    devices: Table[Device]
    device: Table[Phone]
    surroundings: Table[Surroundings]
    vpn_server: Table[VpnServer]

    def __init__(self, shared: Mapping[str, SharedTable], writes: Writes, rules: Rules) -> None:
        super().__init__(shared, writes, rules)
        self._shared, self._writes = shared, writes

    def iterate_carrier_writes(self) -> Iterator[tuple[str, Json, Json]]:
        """Yield `(id, original, current)` for each carrier record that has been written."""
        for table in (f"{kind}s" for kind in _CARRIER_RECORD_KINDS):
            for record_id, text in self._writes.get(table, {}).items():
                original = self._shared[table].texts.get(record_id)
                yield record_id, orjson.loads(original or "{}"), orjson.loads(text or "{}")

    @cached_property
    def phone(self) -> Phone:
        return self.device[USER]

    @cached_property
    def user_surroundings(self) -> Surroundings:
        return self.surroundings[USER]

    def get_plan(self, plan_id: str) -> Plan:
        return self.plans.require(plan_id, "Plan with ID {id} not found")

    def get_customer(self, customer_id: str) -> Customer:
        # τ² compares ids, so an unchecked argument that is a list is not found, and raises no TypeError.
        return self.customers.require(str(customer_id), "Customer with ID {id} not found")

    def get_line(self, line_id: str) -> Line:
        return self.lines.require(line_id, "Line with ID {id} not found")

    def get_bill(self, bill_id: str) -> Bill:
        return self.bills.require(bill_id, "Bill with ID {id} not found")

    def get_registered_device(self, device_id: str) -> Device:
        return self.devices.require(device_id, "Device with ID {id} not found")


def build_tables(agent_db: Json, user_db: Json) -> Mapping[str, Json]:
    """Convert the database files to table → id → record.

    The files store each carrier table as a list, and each user table as a single object.
    """
    raw_tables = agent_db | user_db
    carrier_tables = {
        f"{kind}s": _index_by_id(raw_tables.get(f"{kind}s", []), kind) for kind in _CARRIER_RECORD_KINDS
    }
    vpn_server = VpnServer(server_address="192.168.1.1", protocol="OpenVPN", server_performance="excellent")
    user_defaults = {"device": {}, "surroundings": {}, "vpn_server": vpn_server}
    return carrier_tables | {
        name: {USER: raw_tables.get(name, default)} for name, default in user_defaults.items()
    }


def _index_by_id(records: Any, kind: str) -> Json:
    field = f"{kind}_id"
    if isinstance(records, list):
        records_by_id = {
            str(record[field]): record for record in records if isinstance(record, dict) and field in record
        }
        if len(records_by_id) == len(records):
            return records_by_id
    raise BadInput(f'the telecom table "{kind}s" must be a list of records, each with a unique {field}.')
