import signal
import time

import pytest

from pbtools.course.watchdog import Watchdog


def test_watchdog_with_sigint_ignored_interrupts_and_restores_the_handler():
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        deadline = time.monotonic() + 10
        with pytest.raises(KeyboardInterrupt), Watchdog(1e-9):
            while time.monotonic() < deadline:
                time.sleep(0.001)
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, previous)
