"""Create an official dataset from its pinned upstream files, downloaded or read from a local checkout."""

import json
import os
import re
import sys
import time
from pathlib import Path

import httpx
from pydantic import PydanticUserError
from tqdm import tqdm

from taugrid.data.upstream import tau1, tau2
from taugrid.data.upstream.pins import Pin, load_pin
from taugrid.data.upstream.python_source import FileReader, MissingFileError
from taugrid.data.writer import find_foreign_files, lock_directory, write_dataset
from taugrid.util.http import parse_retry_after
from taugrid.util.retry import RetryPolicy
from taugrid_domains.kit.dataset import Dataset
from taugrid_domains.kit.inputs import BadInput, read_bytes

_GITHUB_RAW_URL = "https://raw.githubusercontent.com"
_TIMEOUT = httpx.Timeout(30, connect=5)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
# A failure to connect is not retried: the usual cause is that there is no network.
_TRANSIENT_ERRORS = (httpx.ReadError, httpx.ReadTimeout, httpx.RemoteProtocolError)

RETRY_POLICY = RetryPolicy(max_retries=5)

# The paths before τ² 1.0.
_FORMER_PATHS = {"src/tau2/user/user_simulator_base.py": "src/tau2/user/base.py"}

_OTHER_DIRECTORY_HINT = "choose another directory with `taugrid data pull -o` or TAUGRID_CACHE"
_CONVERTERS = {"tau1": tau1.convert_dataset, "tau2": tau2.convert_dataset}
# Raised by a converter when a modified checkout has a different structure from the pinned commit.
_CONVERSION_ERRORS = (
    AttributeError,
    LookupError,
    PydanticUserError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


def _build_download_error(pin: Pin, url: str, cause: str) -> BadInput:
    redacted_url = re.sub(r"[^/]*@", "", url, count=1)  # A mirror's URL may contain a password.
    return BadInput(
        f"cannot download {pin.name}: {redacted_url}: {cause.rstrip('.')}.\n"
        "Check the connection and TAUGRID_MIRROR, then try again. Without a network, do one of these:\n"
        f"  - run `taugrid data pull {pin.name} --from CHECKOUT` on a checkout of "
        f"github.com/{pin.repository} at {pin.commit[:7]}\n"
        f"  - set TAUGRID_DATA to a directory that contains a copy of {pin.name}\n"
        "  - use a generated dataset, such as fresh-retail"
    )


def _get_with_retries(client: httpx.Client, url: str) -> httpx.Response:
    for retry_count in range(RETRY_POLICY.max_retries):
        try:
            response = client.get(url)
        except _TRANSIENT_ERRORS as error:
            cause, delay_seconds = type(error).__name__, RETRY_POLICY.compute_delay(retry_count)
        else:
            if response.status_code not in _TRANSIENT_STATUSES:
                return response
            cause = f"HTTP {response.status_code}"
            delay_seconds = RETRY_POLICY.compute_delay(retry_count, parse_retry_after(response.headers))
        tqdm.write(f"The download failed with {cause}; retrying in {delay_seconds:.1f} s.", file=sys.stderr)
        time.sleep(delay_seconds)
    return client.get(url)


def _download_file(client: httpx.Client, pin: Pin, path: str) -> bytes:
    base_url = (os.environ.get("TAUGRID_MIRROR") or _GITHUB_RAW_URL).rstrip("/")
    url = f"{base_url}/{pin.repository}/{pin.commit}/{path}"
    try:
        response = _get_with_retries(client, url)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise _build_download_error(pin, url, str(error) or type(error).__name__) from None
    if not response.is_success:
        raise _build_download_error(pin, url, f"HTTP {response.status_code} {response.reason_phrase}")
    if not pin.matches_hash(path, response.content):
        raise _build_download_error(
            pin, url, "its SHA-256 does not match the pinned hash, so the file was discarded"
        )
    return response.content


def download_files(pin: Pin) -> dict[str, bytes]:
    """Return the content of each pinned file by path. Raises `BadInput` on a failure or a hash mismatch."""
    with (
        httpx.Client(timeout=_TIMEOUT, follow_redirects=True) as client,
        tqdm(pin.hashes, desc=pin.name, unit="file", leave=False, disable=None) as paths,
    ):
        return {path: _download_file(client, pin, path) for path in paths}


def _read_normalized(file: Path) -> bytes:
    # No pinned file holds a carriage return, so this only undoes git's conversion on Windows.
    return read_bytes(file).replace(b"\r\n", b"\n")


class Checkout:
    """Reads pinned files from a local checkout, and records which ones were modified."""

    def __init__(self, directory: Path, pin: Pin) -> None:
        self._directory = directory
        self._pin = pin
        self.modified: set[str] = set()
        """The files read so far that differ from the pinned commit's, including added and missing files."""

    @property
    def hint(self) -> str:
        return (
            f"Set --from to the root directory of a full checkout of github.com/{self._pin.repository} "
            f"at {self._pin.commit[:7]}."
        )

    def _find_file(self, path: str) -> Path:
        """Return the file at `path`, at its former path or, for a module, under any other name."""
        for candidate in (path, _FORMER_PATHS.get(path, path)):
            if (self._directory / candidate).is_file():
                return self._directory / candidate
        if path.endswith(".py"):
            for file in sorted((self._directory / Path(path).parts[0]).rglob("*.py")):
                if self._pin.matches_hash(path, _read_normalized(file)):
                    return file
        self.modified.add(path)
        raise MissingFileError(f"{self._directory} has no {path}.")

    def read_file(self, path: str) -> bytes:
        file = self._find_file(path)
        data = _read_normalized(file)
        if file != self._directory / path or not self._pin.matches_hash(path, data):
            self.modified.add(file.relative_to(self._directory).as_posix())
        return data


def _convert_files(read_file: FileReader, pin: Pin) -> dict[str, bytes]:
    return _CONVERTERS[pin.edition](read_file, pin.domain) | {"LICENSE": read_file("LICENSE")}


def _build_manifest(pin: Pin, **extra_fields: object) -> dict[str, bytes]:
    manifest = {"name": pin.name, "domain": pin.domain, "edition": pin.edition, **extra_fields}
    return {"dataset.json": (json.dumps(manifest, indent=2) + "\n").encode()}


def _convert_from_network(pin: Pin) -> dict[str, bytes]:
    print(f"Downloading {pin.name} ({pin.repository} at {pin.commit[:7]}).", file=sys.stderr, flush=True)
    return _convert_files(download_files(pin).__getitem__, pin) | _build_manifest(pin)


def _check_readable(dataset: Dataset) -> None:
    dataset.load_databases()
    dataset.get_policy()
    dataset.get_schemas("agent")
    list(dataset.tasks.values())
    list(dataset.splits)


def _convert_from_checkout(pin: Pin, directory: Path) -> dict[str, bytes]:
    checkout = Checkout(directory, pin)
    try:
        files = _convert_files(checkout.read_file, pin)
        if not checkout.modified:
            return files | _build_manifest(pin)
        files |= _build_manifest(pin, modified=sorted(checkout.modified))
        _check_readable(Dataset(files, pin.name))
    except BadInput as error:
        raise BadInput(f"{error} {checkout.hint}") from None
    except _CONVERSION_ERRORS as error:
        if not checkout.modified:
            raise
        raise BadInput(
            f"cannot convert the modified files {', '.join(sorted(checkout.modified))} "
            f"({type(error).__name__}: {error}). {checkout.hint}"
        ) from None
    return files


def _check_replaceable(directory: Path) -> None:
    if directory == Path.cwd():
        raise BadInput(f"cannot replace {directory}, which is the working directory. Specify a subdirectory.")
    if directory.exists() and (foreign_files := find_foreign_files(directory)):
        examples = ", ".join(foreign_files[:3]) + (", …" if len(foreign_files) > 3 else "")
        raise BadInput(
            f"{directory} contains {examples}, added or modified outside `taugrid data pull`. "
            f"Move or delete those files, or {_OTHER_DIRECTORY_HINT}."
        )


def pull_dataset(
    name: str, directory: Path, checkout: Path | None = None, *, only_if_missing: bool = False
) -> Dataset:
    """Write an official dataset to `directory` and load it.

    Args:
        name: A name in `catalog.OFFICIAL`.
        directory: The output directory, which is replaced.
        checkout: A local checkout of the upstream repository. If None, the files are downloaded.
        only_if_missing: Keep a dataset that is already in `directory`.

    Raises:
        BadInput: Download or conversion failed, or `directory` is unwritable or contains other files.
    """
    pin = load_pin(name)
    directory = directory.resolve()
    with lock_directory(directory, f"Fix the error, or {_OTHER_DIRECTORY_HINT}."):
        # Another process may have written the dataset while this process waited for the lock.
        if not (only_if_missing and (directory / "dataset.json").is_file()):
            _check_replaceable(directory)
            files = _convert_from_checkout(pin, checkout) if checkout else _convert_from_network(pin)
            _check_replaceable(directory)  # A file may have been added during the download.
            write_dataset(directory, files, repository=pin.repository, commit=pin.commit)
        return Dataset.from_directory(directory)
