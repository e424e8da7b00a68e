"""Ordered parallel maps on a thread pool."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from ..core.devices import count_usable_cpus
from .validation import InvalidDataError

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in order, computing at most two results per thread in advance."""
    threads, remaining = threads or count_usable_cpus(), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        futures = deque(pool.submit(function, item) for item in islice(remaining, 2 * threads))
        while futures:
            futures.extend(pool.submit(function, item) for item in islice(remaining, 1))
            yield futures.popleft().result()


def read_all(read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `read(item)` as `map_in_threads` does, but raise all ValueErrors together, last."""

    def try_read(item: Item) -> Result | ValueError:
        try:
            return read(item)
        except ValueError as error:
            return error

    problems = []
    for result in map_in_threads(try_read, items):
        if isinstance(result, ValueError):
            problems.append(str(result))
        elif not problems:
            yield result
    if problems:
        raise InvalidDataError(problems)
