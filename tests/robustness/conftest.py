import logging
import signal

import pytest


@pytest.fixture(autouse=True)
def restore_process_state(monkeypatch):
    """Undo the logging and signal set-up of `main`, which would hide log records from later tests."""
    logger, sighup_handler = logging.getLogger("taugrid"), signal.getsignal(signal.SIGHUP)
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    yield
    signal.signal(signal.SIGHUP, sighup_handler)
