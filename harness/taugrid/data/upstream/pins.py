"""The pinned upstream commit of each official dataset, and the SHA-256 of each required file."""

from dataclasses import dataclass
from pathlib import Path

from taugrid.util.hashing import compute_sha256
from taugrid_domains.kit.inputs import read_json

PINS_FILE = Path(__file__).with_name("pins.toml")


@dataclass(frozen=True)
class Pin:
    name: str
    edition: str
    domain: str
    repository: str
    commit: str
    hashes: dict[str, str]
    """SHA-256 digests by repository path."""

    def matches_hash(self, path: str, data: bytes) -> bool:
        return self.hashes.get(path) == compute_sha256(data)


def load_pin(name: str) -> Pin:
    edition, domain = name.split("-")
    edition_pins = read_json(PINS_FILE)[edition]
    hashes = edition_pins["common"] | edition_pins[domain]
    return Pin(name, edition, domain, edition_pins["repository"], edition_pins["commit"], hashes)
