"""The executor for the raster blocks of one pair."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from roadseg.parallel.executor import ThreadExecutor


@dataclass(frozen=True)
class BlockExecutor:
    """An `Executor` that starts threads only for several blocks, because they slow down the scoring of one."""

    jobs: int | None = None

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        blocks = list(items)
        if len(blocks) == 1 or self.jobs == 1:
            return map(function, blocks)
        return ThreadExecutor(self.jobs).map(function, blocks)
