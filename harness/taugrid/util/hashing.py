"""Content hashes."""

import hashlib

import orjson


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def compute_fingerprint(content: object) -> str:
    """Return a 16-digit hexadecimal hash of JSON-serialisable `content`, independent of key order."""
    return hashlib.sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
