"""The checksums that `taugrid data pull` records, used to detect edited dataset files."""

import hashlib
import re
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, ValidationError

RECEIPT_FILE = "source.json"

# Other added files, such as notes, are never loaded.
_OPTIONAL_FILE = re.compile(r"(user_)?db\.(json|toml)|split_tasks\.json|.+_solo\.md|few_shot\.jsonl")


class Receipt(BaseModel):
    model_config = ConfigDict(defer_build=True)

    repository: str
    commit: str
    files: dict[str, str]
    """The SHA-256 of each file that was written."""


def _matches_digest(data: bytes, digest: str) -> bool:
    if hashlib.sha256(data).hexdigest() == digest:
        return True
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest() == digest


def find_edited_files(files: Mapping[str, bytes]) -> list[str]:
    """Return the names of the `files` that were changed, removed or added since the receipt was written."""
    if RECEIPT_FILE not in files:
        return []
    try:
        digests = Receipt.model_validate_json(files[RECEIPT_FILE]).files
    except ValidationError:  # A hand-written dataset may use the file name for something else.
        return []
    changed = [
        name
        for name, digest in digests.items()
        if name != "LICENSE" and not (name in files and _matches_digest(files[name], digest))
    ]
    added = [name for name in files if name not in digests and _OPTIONAL_FILE.fullmatch(name)]
    return sorted(changed + added)
