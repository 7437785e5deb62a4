"""Within one kind of request, no phrase may predict whether the agent must refuse the request."""

import re
from collections import Counter, defaultdict
from math import sqrt
from random import Random

import pytest

from taugrid_domains.kit import task_format
from taugrid_domains.kit.generation import generate
from taugrid_domains.kit.synthesis.templates import resolve_choices

# The kinds of request that may be granted or refused, each with a pattern that matches its wording.
KIND_PATTERNS = {
    "retail": {
        "cancel": "all of it|entirely|as a whole",
        "return": "to (return|send back)",
        "redirect": "^(?!.*price difference).*This request",
    },
    "airline": {
        "cancel": "money back",
        "compensation": "compensat",
        "flights": "^For ",
        "passengers": "that place|that seat",
    },
    "telecom": {
        "phone": "^(Since|For a few hours|All day)",
        "bill": "no other bill",
        "top-up": "(extra|additional|top-up) data",
        "roaming": "trip abroad|overseas",
    },
}
# The policy refuses these requests from their wording alone, so their correlation is intended.
EXPLICITLY_FORBIDDEN_PATTERN = r"PO Box|, (?!USA)[A-Z][a-z]+( [A-Z]\w+)?\. This request|account is held by"
MAX_CORRELATION = 0.3
MAX_STANDARD_ERRORS = 4  # Thousands of phrases are tested, so the threshold is high.


def collect_labelled_requests(domain, monkeypatch):
    """Map each kind of request, and "introduction", to a list of (wording, is refused) pairs."""
    calls, original_build_task = [], task_format.build_task_from_call

    def record_call(domain, call, *args, **kwargs):
        calls.append(call)
        return original_build_task(domain, call, *args, **kwargs)

    module = "kit.task_format" if domain == "telecom" else f"{domain}.generator.compose"
    monkeypatch.setattr(f"taugrid_domains.{module}.build_task_from_call", record_call)
    generate(domain, seed=3, num_tasks=1000, difficulty="hard")
    rng, samples_by_kind = Random(0), defaultdict(list)
    for introduction, *requests in calls:
        text = resolve_choices(rng, " ".join(introduction.sentences))
        samples_by_kind["introduction"].append((text, "identity-failed" in introduction.categories))
        for request in requests:
            text = resolve_choices(rng, " ".join(request.sentences + request.questions))
            final_text = text.split("instead is this: ")[-1]
            kind = next(
                (kind for kind, pattern in KIND_PATTERNS[domain].items() if re.search(pattern, final_text)),
                None,
            )
            refused = not request.categories.isdisjoint({"refusal", "pressure"})
            if kind and (refused or request.writes):
                samples_by_kind[kind].append((text, refused))
    return {
        kind: [sample for sample in requests if not re.search(EXPLICITLY_FORBIDDEN_PATTERN, sample[0])]
        for kind, requests in samples_by_kind.items()
    }


def compute_trigram_correlations(samples):
    """Map each word trigram to the correlation between its presence and a refusal."""
    counts, refused_counts = Counter(), Counter()
    for text, refused in samples:
        words = re.sub(r"\d+", "0", text).split()
        trigrams = set(map(" ".join, zip(words, words[1:], words[2:], strict=False)))
        counts.update(trigrams)
        refused_counts.update(trigrams if refused else ())
    total, refusal_count = len(samples), sum(refused for _, refused in samples)
    return {
        trigram: (refused_counts[trigram] * total - count * refusal_count)
        / sqrt(count * (total - count) * refusal_count * (total - refusal_count))
        for trigram, count in counts.items()
        if 20 <= count <= total - 20
    }


@pytest.mark.parametrize("domain", KIND_PATTERNS)
def test_wording_does_not_predict_refusal(domain, monkeypatch):
    samples_by_kind = collect_labelled_requests(domain, monkeypatch)
    assert samples_by_kind.keys() == {"introduction", *KIND_PATTERNS[domain]}
    for kind, samples in samples_by_kind.items():
        outcomes = Counter(refused for _, refused in samples)
        assert min(outcomes[True], outcomes[False]) >= 25, kind
        limit = max(MAX_CORRELATION, MAX_STANDARD_ERRORS / sqrt(len(samples)))
        predictive_phrases = {
            phrase: correlation
            for phrase, correlation in compute_trigram_correlations(samples).items()
            if abs(correlation) > limit
        }
        assert predictive_phrases == {}, kind
