"""LLM review of conversations and tasks. The resulting labels never change a reward."""

from taugrid.diagnosis.review.labels import LABEL, Review, TaskLabel, Verdict
from taugrid.diagnosis.review.store import Reviews, find_reviews, serialize_review, summarize_reviews

__all__ = [
    "LABEL",
    "Review",
    "Reviews",
    "TaskLabel",
    "Verdict",
    "find_reviews",
    "serialize_review",
    "summarize_reviews",
]
