"""Progress bars on a terminal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from hillside import progress

DISPLAY_DELAY_SECONDS = 0.3
"""Tasks shorter than this get no bar, which prevents flicker."""


class _DelayedProgress(Progress):
    def get_renderables(self) -> Iterable[RenderableType]:
        visible = (task for task in self.tasks if (task.elapsed or 0) >= DISPLAY_DELAY_SECONDS)
        yield self.make_tasks_table(visible)

    def refresh(self) -> None:
        """Do nothing: the display refreshes on a timer, and tasks can start at a high rate."""


@contextmanager
def show_progress_bars() -> Iterator[None]:
    console = Console(stderr=True)
    bars = _DelayedProgress(
        TextColumn("{task.description}", markup=False),
        BarColumn(30, complete_style="blue", pulse_style="blue", finished_style="blue"),
        TaskProgressColumn("{task.percentage:>3.0f}%"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )

    @contextmanager
    def show_bar(description: str, total: float | None) -> Iterator[progress.ProgressCallback]:
        task = bars.add_task(description, total=total)
        try:
            if console.is_interactive:
                bars.start()
            yield lambda completed: bars.update(task, completed=completed)
        finally:
            bars.remove_task(task)
            if console.is_interactive and not bars.tasks:
                bars.stop()

    with progress.use_listener(show_bar):
        yield
