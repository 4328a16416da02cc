"""One progress bar for a whole computation."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 2.0
_METER_WIDTH = 20

_active_bar: ContextVar[Any] = ContextVar("active_bar", default=None)


@contextmanager
def show_progress(progress: bool | str) -> Iterator[None]:
    """`progress` is True, False, or "auto": after `DELAY_SECONDS`, in terminals and notebooks only."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if is_progress_shown() or not (is_interactive if progress == "auto" else progress):
        # A nested computation does not overwrite the stage of the outer one.
        with _active_bar.set(None):
            yield
        return
    from tqdm import tqdm

    delay = DELAY_SECONDS if progress == "auto" else 0
    with (
        tqdm(desc="fqreg", delay=delay, leave=False, miniters=0, bar_format="{desc}{postfix} [{elapsed}]") as bar,
        _active_bar.set(bar),
    ):
        yield


def is_progress_shown() -> bool:
    return _active_bar.get() is not None


def report_stage(name: str, completed_count: int = 0, total_count: int = 1) -> None:
    if (bar := _active_bar.get()) is not None:
        filled_meter = "#" * (_METER_WIDTH * completed_count // total_count)
        meter = f" |{filled_meter:{_METER_WIDTH}}| {completed_count}/{total_count}" if total_count > 1 else ""
        bar.set_description_str(f"fqreg: {name}{meter}", refresh=False)
        bar.update(0)


def report_block_progress(completed_count: int, total_count: int) -> None:
    """Report the number of blocks completed in the current pass over the rows."""
    if (bar := _active_bar.get()) is not None:
        bar.set_postfix_str(f"pass {bar.n + 1}: block {completed_count}/{total_count}", refresh=False)
        bar.update(completed_count == total_count)
