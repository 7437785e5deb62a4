"""Storage, lookup and summary of reviews. One SQLite file in the cache directory serves all sources."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import sqlalchemy as sa
from sqlmodel import Field, Session, SQLModel, select

from taugrid.data.catalog import get_cache_directory
from taugrid.diagnosis.review.labels import LABEL, Review, TaskLabel, Verdict
from taugrid.diagnosis.review.prompts import build_review_inputs
from taugrid.schema.episode import is_success
from taugrid.schema.results import Results
from taugrid.util import sql
from taugrid.util.redaction import redact_secrets
from taugrid_domains.kit.inputs import BadInput, Json

_FORMAT_VERSION = 1


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def get_store_path() -> Path:
    return get_cache_directory() / "reviews.sqlite"


class _BaseRow(SQLModel):
    metadata = sa.MetaData()


class ReviewRow(_BaseRow, table=True):
    """One reviewer's response to one input."""

    __tablename__ = "answers"

    reviewer: str = Field(primary_key=True)
    """The digest of the model, its arguments and the prompts."""
    subject: str = Field(primary_key=True)
    """The digest of the reviewer's input, so that the row stays valid if a source is moved or extended."""
    model: str
    labels: str | None = None
    """A `Verdict` or `TaskLabel` as JSON, or None if there was no valid reply."""
    problem: str | None = None
    written: float = Field(default_factory=time.time)


_FORMAT_TABLE = sql.define_format_table(_BaseRow.metadata, "review_store_format")


class ReviewStore:
    """Reads and writes review rows. `open_reviews` creates it."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def list_reviews(self, reviewer: str | None = None) -> list[ReviewRow]:
        query = (
            select(ReviewRow) if reviewer is None else select(ReviewRow).where(ReviewRow.reviewer == reviewer)
        )
        with Session(self._engine) as session:
            return list(session.exec(query))

    def save_review(self, row: ReviewRow) -> None:
        values = row.model_dump() | {"problem": row.problem and redact_secrets(row.problem)}
        with self._engine.begin() as connection:
            connection.execute(sa.insert(ReviewRow).prefix_with("OR REPLACE"), values)


@contextmanager
def open_reviews(*, write: bool = False) -> Iterator[ReviewStore]:
    """Open the review store, creating it first if `write` is set.

    Raises:
        BadInput: The file is not a usable database, or has an unsupported format version.
    """
    path = get_store_path()
    engine = sql.create_engine(sql.build_sqlite_url(path), _FORMAT_TABLE)
    hint = "Move that file, or set TAUGRID_CACHE to another directory."
    try:
        if write:
            path.parent.mkdir(parents=True, exist_ok=True)
        # The first review may have been killed before it created the tables.
        if write or not sa.inspect(engine).has_table(_FORMAT_TABLE.name):
            sql.create_schema(engine, _FORMAT_TABLE, _FORMAT_VERSION, path)
        with engine.connect() as connection:
            sql.check_format(connection, _FORMAT_TABLE, _FORMAT_VERSION, path)
        yield ReviewStore(engine)
    except sa.exc.DatabaseError as error:
        raise BadInput(f"cannot store reviews in {path}: {error.orig}. {hint}") from None
    finally:
        engine.dispose()


@dataclass(frozen=True)
class Reviews:
    """One reviewer's labels for a source."""

    model: str
    episodes: Mapping[tuple[str, int], Review]
    """Reviews by task id and trial. An episode that was not reviewed is absent."""
    tasks: Mapping[str, TaskLabel]
    has_other_reviewers: bool = False
    """Whether the store also holds other reviewers' responses."""


class ReviewSummary(TypedDict):
    """The output of `taugrid review --json`. docs/diagnosis.md describes the fields."""

    label: str
    source: str
    model: str
    graded: int
    ungraded: int
    not_reviewed: int
    verdicts: dict[str, int]
    agrees_with_reward: int
    at_fault: list[Json]
    episodes_with_invented_facts: int
    categories: list[Json]
    tasks: dict[str, Json]
    episodes: list[Json]


def find_reviews(results: Results, reviewer: str | None = None) -> Reviews | None:
    """Return the stored reviews of `results`, or None if no episode has one.

    Args:
        results: The run whose episodes are looked up.
        reviewer: The digest of the reviewer to use. By default, the reviewer that graded the most episodes,
            with ties going to the most recent.
    """
    if not get_store_path().exists():
        return None
    with open_reviews() as store:
        rows = store.list_reviews(reviewer)
    if not rows:
        return None
    task_inputs, episode_inputs = build_review_inputs(results)
    digests = {(episode.task_id, episode.trial): compute_digest(text) for episode, text in episode_inputs}
    rows_by_reviewer: dict[str, dict[str, ReviewRow]] = defaultdict(dict)
    for row in rows:
        rows_by_reviewer[row.reviewer][row.subject] = row

    def rank_reviewer(rows_by_digest: dict[str, ReviewRow]) -> tuple[int, float]:
        matching_rows = [rows_by_digest[digest] for digest in digests.values() if digest in rows_by_digest]
        graded_count = sum(row.labels is not None for row in matching_rows)
        return graded_count, max((row.written for row in matching_rows), default=0)

    selected_rows = max(rows_by_reviewer.values(), key=rank_reviewer)
    reviews = {
        key: Review(
            Verdict.model_validate_json(episode_row.labels) if episode_row.labels else None,
            episode_row.problem,
        )
        for key, digest in digests.items()
        if (episode_row := selected_rows.get(digest))
    }
    if not reviews:
        return None
    task_labels = {
        task_id: TaskLabel.model_validate_json(task_row.labels)
        for task_id, text in task_inputs.items()
        if (task_row := selected_rows.get(compute_digest(text))) and task_row.labels
    }
    model = next(iter(selected_rows.values())).model
    return Reviews(model, reviews, task_labels, has_other_reviewers=len(rows_by_reviewer) > 1)


def serialize_review(review: Review) -> Json:
    if review.verdict is None:
        return {"label": LABEL, "verdict": "ungraded", "problem": review.problem}
    return {"label": LABEL, **review.verdict.model_dump(), "how": review.verdict.primary_mistake_kind}


def _summarize_categories(results: Results, reviews: Reviews) -> list[Json]:
    groups = defaultdict(list)
    for episode in results.episodes:
        if episode.scored and (label := reviews.tasks.get(episode.task_id)):
            groups[label.category, label.misleading].append(episode)
    return [
        {
            "category": category,
            "misleading": misleading,
            "tasks": len({episode.task_id for episode in episodes}),
            "episodes": len(episodes),
            "pass_rate": sum(is_success(episode.reward) for episode in episodes) / len(episodes),
        }
        for (category, misleading), episodes in sorted(groups.items())
    ]


def summarize_reviews(results: Results, reviews: Reviews) -> ReviewSummary:
    """Count the verdicts, the parties at fault and the task categories in `reviews`."""
    rows: list[Json] = [
        {
            "task_id": episode.task_id,
            "trial": episode.trial,
            "reward": episode.reward,
            **serialize_review(review),
        }
        for episode in results.episodes
        if (review := reviews.episodes.get((episode.task_id, episode.trial)))
    ]
    graded_rows = [row for row in rows if row["verdict"] != "ungraded"]
    at_fault_counts = Counter(
        (row["at_fault"], row["how"]) for row in graded_rows if not is_success(row["reward"])
    )
    return {
        "label": LABEL,
        "source": results.source,
        "model": reviews.model,
        "graded": len(graded_rows),
        "ungraded": len(rows) - len(graded_rows),
        "not_reviewed": len(results.episodes) - len(rows),
        "verdicts": dict(Counter(row["verdict"] for row in graded_rows).most_common()),
        "agrees_with_reward": sum(
            (row["verdict"] == "pass") == is_success(row["reward"]) for row in graded_rows
        ),
        "at_fault": [
            {"party": party or "none", "how": mistake_kind, "episodes": count}
            for (party, mistake_kind), count in at_fault_counts.most_common()
        ],
        "episodes_with_invented_facts": sum(bool(row["invented_facts"]) for row in graded_rows),
        "categories": _summarize_categories(results, reviews),
        "tasks": {task_id: label.model_dump() for task_id, label in reviews.tasks.items()},
        "episodes": rows,
    }
