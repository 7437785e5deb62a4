"""A domain whose tool has an argument of each JSON type. No built-in tool has an object at the top level."""

from typing_extensions import TypedDict

from taugrid_domains.kit import Database, Domain, Table, Toolkit


class Address(TypedDict):
    zip: str
    floor: int


class Parcel(TypedDict):
    arguments: list


class Parcels(Database):
    parcels: Table[Parcel]


agent = Toolkit()


@agent.write
def send_parcel(
    db: Parcels,
    parcel_id: str,
    recipient: Address,
    item_ids: list[str],
    weight: float,
    insured: bool,
    sender: Address | None = None,
    door_code: str | None = None,
) -> str:
    """Send a parcel."""
    db.parcels[parcel_id] = {"arguments": [recipient, item_ids, weight, insured, sender, door_code]}
    return "Sent."


DOMAIN = Domain(name="parcels", database=Parcels, agent=agent)
