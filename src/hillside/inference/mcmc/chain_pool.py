"""A thread pool of chains, with progress and cancellation."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass

from hillside.inference.mcmc.chains import Chain
from hillside.inference.mcmc.state import (
    CANCELLED,
)
from hillside.progress import ProgressCallback

_POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class ChainPool:
    """Chains share no mutable state, so results do not depend on the number of threads."""

    chains: list[Chain]
    executor: ThreadPoolExecutor

    def map_chains[T](
        self, function: Callable[[Chain], T], sweep_count: int, report_progress: ProgressCallback
    ) -> list[T]:
        """Apply `function`, which runs `sweep_count` sweeps, to each chain in parallel.

        Reports the completed fraction. Any exception, an interrupt included, cancels all chains.
        """
        initial_count = self._count_sweeps()
        try:
            futures = [
                self.executor.submit(copy_context().run, function, chain) for chain in self.chains
            ]
            while wait(futures, timeout=_POLL_INTERVAL_SECONDS).not_done:
                report_progress(
                    (self._count_sweeps() - initial_count) / (sweep_count * len(futures))
                )
                for future in futures:
                    if future.done():
                        future.result()
            return [future.result() for future in futures]
        except BaseException:
            for chain in self.chains:
                chain.state.counters.status = CANCELLED
            raise

    def _count_sweeps(self) -> int:
        return sum(int(chain.state.counters.sweep_count) for chain in self.chains)
