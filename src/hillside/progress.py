"""Progress reporting: long tasks notify the current listener. The default serves notebooks."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context

type ProgressCallback = Callable[[float], None]
type ProgressListener = Callable[[str, float | None], AbstractContextManager[ProgressCallback]]

NOTEBOOK_REFRESH_SECONDS = 1.0
"""A shorter task leaves no output in a notebook."""


@contextmanager
def _show_notebook_progress(description: str, total: float | None) -> Iterator[ProgressCallback]:
    """In a Jupyter kernel, display a line of progress until the task ends. Otherwise do nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        yield lambda completed: None
        return
    handle = sys.modules["IPython.display"].DisplayHandle()
    start_time, is_finished, percentage = time.monotonic(), threading.Event(), ""

    def set_percentage(completed: float) -> None:
        nonlocal percentage
        percentage = f"{min(completed / total, 1):.0%}, " if total else ""

    def refresh_display() -> None:
        show = handle.display
        while not is_finished.wait(NOTEBOOK_REFRESH_SECONDS):
            text = f"{description}: {percentage}{time.monotonic() - start_time:.0f} s"
            show({"text/plain": text}, raw=True)
            show = handle.update
        if show == handle.update:
            show({"text/plain": ""}, raw=True)

    # The kernel finds the output's cell through the context.
    thread = threading.Thread(target=copy_context().run, args=[refresh_display], daemon=True)
    thread.start()
    try:
        yield set_percentage
    finally:
        is_finished.set()
        thread.join()


_listener: ContextVar[ProgressListener] = ContextVar("listener", default=_show_notebook_progress)


def track_task(
    description: str, total: float | None = None
) -> AbstractContextManager[ProgressCallback]:
    """Start a task. Call the yielded callback with the amount of `total` completed so far."""
    return _listener.get()(description, total)


@contextmanager
def use_listener(listener: ProgressListener) -> Iterator[None]:
    """Send the progress of tasks started in this context to `listener`."""
    with _listener.set(listener):
        yield
