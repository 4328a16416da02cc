"""The threads that share a pass over row blocks, or one large matrix product."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

# Passes are limited by memory bandwidth and the interpreter lock, so further threads only add buffers.
THREAD_COUNT = min(os.process_cpu_count() or 1, 4)


def map_in_threads[P, T](function: Callable[[P], T], arguments: Sequence[P], pool_name: str) -> Iterator[T]:
    """A task may wait only for the tasks of a pool with another name."""
    if len(arguments) <= 1:
        return map(function, arguments)
    return _get_thread_pool(pool_name, os.getpid()).map(function, arguments)


@cache
def _get_thread_pool(name: str, process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix=f"fqreg-{name}-{process_id}")
