"""File access for results: locating a source's files, size-limited reading, and atomic writing."""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from taugrid.util.errors import raise_if_resource_exhausted
from taugrid_domains.kit.inputs import BadInput, Json, decode_text, expand_path, parse_document

# Code that later reads and writes the parsed values is recursive.
MAX_DEPTH = 100

_CONTAINER_TYPES = (dict, list)

MAX_UNPACKED_BYTES = 2**30
MAX_COMPRESSION_RATIO = 400
RUN_FILE = "run.sqlite"
RESULTS_FILE = "results.json"
SIMULATIONS_DIRECTORY = "simulations"
SOURCE_HINT = (
    "Specify a run directory, τ¹ or τ² results, NeMo Gym rollouts, a step file, or a CSV file from "
    "`taugrid export` with its columns task_id, trial, reward and ending."
)

_ALWAYS_ALLOWED_BYTES = 16 << 20
_CHUNK_BYTES = 4 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_SQLITE_MAGIC = b"SQLite format 3\0"

_OUTPUT_HINT = "Specify another file with -o."


def check_nesting(content: Any, location: object) -> None:
    """Raise `BadInput`, naming `location`, if `content` is nested more than `MAX_DEPTH` levels deep."""
    level: list[Any] = [[content]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in _CONTAINER_TYPES
        ]
    if level:
        raise BadInput(
            f"{location} is nested more than {MAX_DEPTH} levels deep, which is the limit. "
            "Remove the nested value."
        )


def find_main_file(source: Path) -> Path | None:
    """Return `source` if it is a file, else the run store or results file in that directory, else None."""
    if not source.is_dir():
        return source
    candidates = (source / name for name in (RUN_FILE, RESULTS_FILE, f"{RESULTS_FILE}.gz"))
    return next(filter(Path.is_file, candidates), None)


def find_json_files(directory: Path) -> list[Path]:
    return sorted(file for pattern in ("[!.]*.json", "[!.]*.json.gz") for file in directory.glob(pattern))


def get_simulation_directory(source: Path) -> Path:
    """Return where the simulation files are in `source`, a directory that has no main file."""
    return source / SIMULATIONS_DIRECTORY if (source / SIMULATIONS_DIRECTORY).is_dir() else source


def _build_size_error(path: Path) -> BadInput:
    return BadInput(
        f"{path} is larger than {MAX_UNPACKED_BYTES / 2**20:,.0f} MiB uncompressed, the limit for one file. "
        "Split it, or save it in τ²'s directory form."
    )


def _read_bytes(path: Path) -> bytes:
    try:
        if (size := expand_path(path).stat().st_size) > MAX_UNPACKED_BYTES:
            raise _build_size_error(path)
        chunks: list[bytes] = []
        with expand_path(path).open("rb") as file:
            # A pipe or a device has no size, and may have no end.
            while chunk := file.read(max(size, _CHUNK_BYTES)):
                chunks.append(chunk)
                if sum(map(len, chunks)) > MAX_UNPACKED_BYTES:
                    raise _build_size_error(path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from None
    return b"".join(chunks)


def _decompress_gzip(data: bytes, path: Path) -> bytes:
    max_bytes = min(MAX_UNPACKED_BYTES, max(MAX_COMPRESSION_RATIO * len(data), _ALWAYS_ALLOWED_BYTES))
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            # Seeking discards the data, so an oversized file is rejected without filling memory.
            if (size := stream.seek(max_bytes + 1)) <= max_bytes:
                stream.seek(0)
                return stream.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path} is a damaged gzip file: {error}. Copy or download it again.") from None
    if max_bytes == MAX_UNPACKED_BYTES:
        raise _build_size_error(path)
    raise BadInput(
        f"{path} decompresses to more than {MAX_COMPRESSION_RATIO} times its size, the limit. "
        "If you trust the file, decompress it first."
    )


def read_decompressed(path: Path) -> str:
    """Return the text of a plain or gzipped file.

    Raises:
        BadInput: The file is unreadable, corrupt, too large or not text.
    """
    data = _read_bytes(path)
    if data.startswith(_GZIP_MAGIC):
        data = _decompress_gzip(data, path)
    if data.startswith(_SQLITE_MAGIC):
        raise BadInput(
            f"{path} is a database. If it is a run store, put it in a directory, uncompressed, as {RUN_FILE}."
        )
    return decode_text(data, str(path))


def read_json_file(path: Path) -> Any:
    check_nesting(content := parse_document(read_decompressed(path).encode(), str(path)), path)
    return content


def is_part_of(source: Path, target: Path) -> bool:
    """Return whether writing to the resolved path `target` would modify `source`."""
    if (file := find_main_file(source)) is None:
        return target.parent == get_simulation_directory(source).resolve() and ".json" in target.suffixes
    main_file = file.resolve()
    return (
        (target.exists() and main_file.exists() and target.samefile(main_file))
        or (
            main_file.name == RUN_FILE
            and target.parent == main_file.parent
            and target.name.startswith(RUN_FILE)
        )
        or (
            main_file.name.startswith(RESULTS_FILE)
            and target.parent == (main_file.parent / SIMULATIONS_DIRECTORY).resolve()
        )
    )


def write_file(path: Path, data: bytes | Iterable[bytes], source: Path) -> None:
    """Write a file atomically, creating its parent directories.

    Args:
        path: The output file, which is compressed if its name ends in .gz.
        data: The content, whole or in chunks.
        source: The run or results file that the content comes from, which is never overwritten.

    Raises:
        BadInput: `path` is part of `source`, is not a regular file, or cannot be written.
    """
    try:
        target = path.resolve()
        if is_part_of(source, target):
            raise BadInput(f"{path} is part of the source, which an export never changes. {_OUTPUT_HINT}")
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a regular file. {_OUTPUT_HINT}")
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".taugrid-") as temporary_directory:
            temporary_file = Path(temporary_directory, "output")
            with (
                temporary_file.open("wb") as file,
                gzip.GzipFile("", "wb", 6, file, mtime=0)
                if path.suffix == ".gz"
                else nullcontext(file) as stream,
            ):
                for chunk in [data] if isinstance(data, bytes) else data:
                    stream.write(chunk)
            temporary_file.replace(target)
    except OSError as error:
        raise_if_resource_exhausted(error, path)
        raise BadInput(f"cannot write {path}: {error.strerror}. {_OUTPUT_HINT}") from None


def stream_json_array(items: Iterable[Json], indent: bytes = b"") -> Iterator[bytes]:
    """Yield an indented JSON array in chunks, one per item."""
    separator, line_start = b"[", b"\n" + indent + b"  "
    for item in items:
        yield (
            separator + line_start + orjson.dumps(item, option=orjson.OPT_INDENT_2).replace(b"\n", line_start)
        )
        separator = b","
    yield b"[]" if separator == b"[" else b"\n" + indent + b"]"


def stream_json_object(fields: Json, name: str, items: Iterable[Json]) -> Iterator[bytes]:
    """Yield an indented JSON object in chunks: `fields`, and then the array `items` under the key `name`."""
    yield orjson.dumps(fields | {name: []}, option=orjson.OPT_INDENT_2).removesuffix(b"[]\n}")
    yield from stream_json_array(items, b"  ")
    yield b"\n}"
