"""Run independent tasks and return their results in order."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from hillside import progress
from hillside.parallel.executors import TaskQueue, run_tasks_locally, run_tasks_on_cluster


@dataclass(frozen=True)
class WorkerConfig:
    threads: int | None = None
    scheduler: str | None = None
    """A Dask scheduler's address, or None to run on this machine."""

    @property
    def core_count(self) -> int:
        """`threads`, or by default the number of cores in this process's CPU affinity."""
        return self.threads or os.process_cpu_count() or 1


def run_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    workers: WorkerConfig,
    description: str,
    on_finish: Callable[[int, Result], None] = lambda index, result: None,
) -> list[Result]:
    """Apply `function` to each of `tasks`, and return the results in task order.

    `function`, the tasks and the results must be picklable, and each task must contain its own
    seed. `on_finish(index, result)` is called under a lock, in completion order, from any thread.
    """
    results: dict[int, Result] = {}
    # A single task has no intermediate progress but its own.
    tracker = progress.track_task(description, len(tasks)) if len(tasks) != 1 else nullcontext()
    # Matrix products here are small, and their rounding must not depend on the thread count.
    with (
        tracker as report_progress,
        threadpool_limits(1, "blas"),
    ):

        def record_result(index: int, result: Result) -> None:
            results[index] = result
            on_finish(index, result)
            if report_progress is not None:
                report_progress(len(results))

        task_queue = TaskQueue(function, tasks, record_result)
        if len(tasks) > 1 and workers.scheduler is not None:
            run_tasks_on_cluster(task_queue, workers.scheduler)
        # A daemonic process, such as a worker of the user's own pool, cannot have children.
        elif (
            len(tasks) > 1
            and workers.core_count > 1
            and not multiprocessing.current_process().daemon
        ):
            run_tasks_locally(task_queue, workers.core_count)
        else:
            task_queue.run_in_current_thread()
    return [results[index] for index in range(len(tasks))]
