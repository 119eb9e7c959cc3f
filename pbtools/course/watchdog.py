"""Interrupting a student's function that does not stop, on any operating system."""

import _thread
import signal
import threading
import time


class Watchdog:
    """Inside `with`, raises KeyboardInterrupt once the block has computed for `seconds`.

    Time spent waiting for a busy processor does not count. Only the main thread can be
    interrupted, so in another thread, or if `seconds` is None, this does nothing.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds if threading.current_thread() is threading.main_thread() else None
        self._finished = threading.Event()
        self._lock = threading.Lock()
        self._was_ignoring = False
        self.expired = False

    def __enter__(self) -> None:
        if self._seconds is not None:
            # A shell's background job ignores SIGINT, and `interrupt_main` would then do nothing.
            self._was_ignoring = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
            if self._was_ignoring:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Thread(target=self._watch, args=(self._seconds,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._finished.set()
        if self._was_ignoring:
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _watch(self, seconds: float) -> None:
        clock, processor = time.monotonic(), time.process_time()
        while not self._finished.wait(0.25):
            spent = min(time.monotonic() - clock, time.process_time() - processor)
            with self._lock:
                if spent > seconds and not self._finished.is_set():
                    self.expired = True
                    _thread.interrupt_main()  # again each time, in case the code catches it
