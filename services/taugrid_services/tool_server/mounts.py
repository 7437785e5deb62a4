"""Detection of network file systems."""

from pathlib import Path

_MOUNT_TABLE = Path("/proc/self/mounts")
_NETWORK_MOUNT_TYPES = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "panfs",
    "wekafs",
    "afs",
    "9p",
    "fuse.",
)


def is_on_network(path: Path) -> bool:
    """Return whether `path` is on a network file system. Always False without Linux's mount table."""
    lines = _MOUNT_TABLE.read_text(errors="replace").splitlines() if _MOUNT_TABLE.exists() else []
    mount_types = {Path(fields[1].replace(r"\040", " ")): fields[2] for fields in map(str.split, lines)}
    resolved_path = path.resolve()
    ancestors = (resolved_path, *resolved_path.parents)
    mount_type = next((mount_types[ancestor] for ancestor in ancestors if ancestor in mount_types), "")
    return mount_type.startswith(_NETWORK_MOUNT_TYPES)
