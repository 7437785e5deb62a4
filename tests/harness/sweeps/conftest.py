import pytest
import yaml

from support.shop_runs import CANCEL, build_shop_task, write_shop


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path / "shop", *(build_shop_task(CANCEL, id=str(index)) for index in range(6)))


@pytest.fixture
def write_sweep(shop, tmp_path, monkeypatch):
    """A function that writes study.yaml, with the `shop` dataset as its default, and returns its path."""
    monkeypatch.chdir(tmp_path)

    def write_file(settings=None, **sections):
        content = {"settings": {"dataset": "shop", "retry_delay": 0} | (settings or {}), **sections}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return tmp_path / "study.yaml"

    return write_file
