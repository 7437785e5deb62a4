import json
import os
from pathlib import Path

import pytest

from support.reference import SHARED, load_official_dataset, needs_shared
from taugrid.data.catalog import OFFICIAL
from taugrid.data.upstream.pins import load_pin
from taugrid.data.upstream.pull import Checkout, pull_dataset

CHECKOUTS = os.environ.get("TAUGRID_TEST_CHECKOUTS")


@needs_shared
@pytest.mark.skipif(
    not CHECKOUTS,
    reason="needs TAUGRID_TEST_CHECKOUTS: a directory that contains the pinned checkouts as tau1 and tau2",
)
@pytest.mark.parametrize("name", OFFICIAL)
def test_pull_from_real_checkout_equals_the_reference_dataset(name, tmp_path, monkeypatch):
    pin = load_pin(name)
    paths, read_file = set(), Checkout.read_file
    monkeypatch.setattr(
        Checkout, "read_file", lambda checkout, path: paths.add(path) or read_file(checkout, path)
    )

    pulled = pull_dataset(name, tmp_path / name, Path(CHECKOUTS, pin.edition))

    assert paths == pin.hashes.keys(), "a download would fetch other files than the conversion reads"
    assert pulled.fingerprint == load_official_dataset(name).fingerprint
    for reference in (SHARED / "datasets" / name).iterdir():
        if reference.name == "prompts.json":
            prompts = json.loads(reference.read_bytes())
            prompts.pop("samples", None)
            assert json.dumps(json.loads(pulled.files["prompts.json"])) == json.dumps(prompts)
        elif reference.name != "loaded_state.json":
            assert (tmp_path / name / reference.name).read_bytes() == reference.read_bytes(), reference.name
