"""Copy-on-write state: immutable shared records, overlaid with each episode's writes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

import orjson
from pydantic import TypeAdapter, ValidationError

from taugrid_domains.kit.editions import RECORDS_KEPT_AS_GIVEN, Quirk, Rules
from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.toolkit import Refusal

Record = TypeVar("Record")

# Records are held as JSON text, because key order and number format (25 or 25.0) affect replies and scores.
Records = dict[str, dict[str, str]]
"""Table → id → record."""
Writes = dict[str, dict[str, str | None]]
"""Table → id → record, or None for a deleted one."""


def to_json_text(record: object) -> str:
    return orjson.dumps(record).decode()


def merge_writes(*layers: Writes) -> Writes:
    """Return a new `Writes` in which later `layers` override earlier ones."""
    result: Writes = {}
    for layer in layers:
        for table, records in layer.items():
            result.setdefault(table, {}).update(records)
    return result


class SharedTable:
    """One table of a dataset. The records are immutable and shared by every episode."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts
        self._indexes: dict[object, dict[Hashable, list[str]]] = {}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {record_id: position for position, record_id in enumerate(self.texts)}

    def find_ids(self, get_keys: Callable[[Any], Iterable[Hashable]], key: Hashable) -> list[str]:
        """Return the ids of the records with `key` in `get_keys(record)`. The index is built on first use."""
        if get_keys not in self._indexes:
            index = defaultdict(list)
            for record_id, text in self.texts.items():
                for record_key in get_keys(orjson.loads(text)):
                    index[record_key].append(record_id)
            self._indexes[get_keys] = index
        try:
            return self._indexes[get_keys].get(key, [])
        except TypeError:  # An unchecked argument that is a list or an object equals no key.
            return []


class Table(MutableMapping[str, Record], Generic[Record]):
    """A mutable mapping from id to record, declared as a `Database` field: `orders: Table[Order]`.

    Each tool call gets private copies of the records. Modify, add or delete records as in a dict. The
    changes are saved if the tool is a write tool and the call succeeds.
    """

    def __init__(self, shared: SharedTable, writes: Mapping[str, str | None]) -> None:
        self._shared = shared
        self._writes = writes
        self._open_records: dict[str, Record | None] = {}

    def _get_stored_text(self, record_id: str) -> str | None:
        return self._writes.get(record_id, self._shared.texts.get(record_id))

    def _get_touched_ids(self) -> dict[str, None]:
        return dict.fromkeys([*self._writes, *self._open_records])

    def __getitem__(self, record_id: str) -> Record:
        if record_id not in self._open_records and (text := self._get_stored_text(record_id)) is not None:
            self._open_records[record_id] = orjson.loads(text)
        if (record := self._open_records.get(record_id)) is None:
            raise KeyError(record_id)
        return record

    def __setitem__(self, record_id: str, record: Record) -> None:
        self._open_records[record_id] = record

    def __delitem__(self, record_id: str) -> None:
        if record_id not in self:
            raise KeyError(record_id)
        self._open_records[record_id] = None

    def __contains__(self, record_id: object) -> bool:
        if record_id in self._open_records:
            return self._open_records[record_id] is not None
        return isinstance(record_id, str) and self._get_stored_text(record_id) is not None

    def __iter__(self) -> Iterator[str]:
        return (
            record_id for record_id in {**self._shared.texts, **self._get_touched_ids()} if record_id in self
        )

    def __len__(self) -> int:
        shared = self._shared.texts
        return len(shared) + sum(
            (record_id in self) - (record_id in shared) for record_id in self._get_touched_ids()
        )

    @property
    def has_open_records(self) -> bool:
        return bool(self._open_records)

    def require(self, record_id: str, refusal: str) -> Record:
        """Return the record with the id `record_id`.

        Args:
            record_id: The id to look up.
            refusal: The `Refusal` template for a missing record. `{id}` is replaced with `record_id`.

        Raises:
            Refusal: The record does not exist.
        """
        try:
            return self[record_id]
        except KeyError:
            raise Refusal(refusal, id=record_id) from None

    def find(self, get_keys: Callable[[Record], Iterable[Hashable]], *search_keys: Hashable) -> list[str]:
        """Return the ids of the records that match any of `search_keys`, in table order.

        Args:
            get_keys: Returns a record's index keys. The index is cached per function object, so pass a
                module-level function and not a lambda.
            *search_keys: The keys to look up.
        """
        positions, touched_ids = self._shared.positions, self._get_touched_ids()
        matching_ids = {
            record_id: None
            for key in search_keys
            for record_id in self._shared.find_ids(get_keys, key)
            if record_id not in touched_ids
        }
        for record_id in touched_ids:
            if record_id in self and any(key in search_keys for key in get_keys(self[record_id])):
                matching_ids[record_id] = None
        return sorted(matching_ids, key=lambda record_id: positions.get(record_id, len(positions)))

    def collect_writes(self, normalize: Callable[[Any], Any] | None) -> dict[str, str | None]:
        """Return the JSON text of each modified record after `normalize`, or None for a deleted record."""
        changed: dict[str, str | None] = {}
        for record_id, record in self._open_records.items():
            if record is not None and not (isinstance(record_id, str) and isinstance(record, dict)):
                raise TypeError(f"the record {record_id!r} must be a dict, and its id a str")
            stored_text = self._get_stored_text(record_id)
            text = None if record is None else to_json_text(record)
            if text != stored_text and normalize and record is not None:
                # Update in place, so that a tool that returns the record returns the saved form.
                normalized = normalize(record)
                record.clear()
                record.update(normalized)
                text = to_json_text(record)
            if text != stored_text:
                changed[record_id] = text
        return changed


class Database:
    """The base class of a domain's tables. Every tool receives an instance as its first argument.

    A subclass declares one `Table` field per table, with a `TypedDict` as the record type:

        class Shop(Database):
            orders: Table[Order]
    """

    def __init__(self, shared: Mapping[str, SharedTable], writes: Writes, rules: Rules) -> None:
        self.rules = rules
        for name in self.get_record_types():
            setattr(self, name, Table(shared[name], writes.get(name, {})))

    def has(self, quirk: Quirk) -> bool:
        """Return whether `quirk` is active for the current call."""
        return self.rules.has(quirk)

    @classmethod
    @cache
    def get_record_types(cls) -> dict[str, TypeAdapter[Any]]:
        """Return the record validator of each table, by table name."""
        hints = get_type_hints(cls).items()
        return {name: TypeAdapter(get_args(hint)[0]) for name, hint in hints if get_origin(hint) is Table}

    @classmethod
    @cache
    def _get_field_types(cls, table: str) -> dict[str, TypeAdapter[Any]]:
        (record_type,) = get_args(get_type_hints(cls)[table])
        return {name: TypeAdapter(hint) for name, hint in get_type_hints(record_type).items()}

    @classmethod
    def _normalize_valid_fields(cls, table: str, record: Json) -> Json:
        """Normalize a record, except for the fields that hold a value of the wrong type."""
        with suppress(ValidationError):
            normalized: Json = cls.get_record_types()[table].validate_python(record, strict=True)
            return normalized
        normalized = dict(record)
        for name, field_type in cls._get_field_types(table).items():
            with suppress(KeyError, ValidationError):
                normalized[name] = field_type.validate_python(record[name], strict=True)
        return normalized

    def collect_writes(self, *, keep_invalid: bool = False) -> Writes:
        """Return the records that were modified through this view.

        Raises:
            ValidationError: A value has the wrong type. With `keep_invalid`, it is stored unchanged instead.
        """
        keep_raw = self.has(RECORDS_KEPT_AS_GIVEN)
        writes = {}
        for name, record_type in self.get_record_types().items():
            if not (table := getattr(self, name)).has_open_records:
                continue
            normalize = (
                partial(self._normalize_valid_fields, name) if keep_invalid else record_type.validate_python
            )
            if changed := table.collect_writes(None if keep_raw else normalize):
                writes[name] = changed
        return writes
