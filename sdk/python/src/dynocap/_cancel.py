"""Lets an asyncio task cancel the blocking call that a thread is making for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Cancellation:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._abort: Callable[[], object] | None = None

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            if self._abort:
                self._abort()

    def set_abort(self, abort: Callable[[], object] | None) -> None:
        with self._lock:
            self._abort = abort
            if abort and self._is_cancelled:
                abort()


current: ContextVar[Cancellation] = ContextVar("cancellation")


@contextmanager
def cancellable(abort: Callable[[], object]) -> Iterator[None]:
    """Calls `abort` if the block raises, as on Ctrl-C, or if the calling task is cancelled."""
    cancellation = current.get(None) or Cancellation()
    cancellation.set_abort(abort)
    try:
        yield
    except BaseException:
        abort()
        raise
    finally:
        cancellation.set_abort(None)
