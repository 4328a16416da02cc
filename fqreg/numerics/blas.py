"""Limit BLAS to one thread. The matrices are narrow, so threads are used across row blocks instead."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

from threadpoolctl import get_cached_controller

_limit_lock = Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Only one context at a time sets the process-wide limit: an overlapping one would restore the wrong value."""
    with ExitStack() as stack:
        if _limit_lock.acquire(blocking=False):
            stack.callback(_limit_lock.release)
            stack.enter_context(get_cached_controller().limit(limits=1, user_api="blas"))
        yield
