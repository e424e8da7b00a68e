"""Signal handling for the duration of a run. The caller's handlers are restored afterwards."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


@contextmanager
def handle_signals(numbers: Sequence[int], handler: Any) -> Iterator[Callable[[], None]]:
    """Install `handler` for the signals `numbers`, and yield a function that reinstalls it.

    Outside the main thread this does nothing, since only that thread receives signals.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in numbers if is_main_thread}

    def install_handler() -> None:
        for number in previous:
            signal.signal(number, handler)

    install_handler()
    try:
        yield install_handler
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler or signal.SIG_DFL)


@contextmanager
def defer_signals() -> Iterator[Callable[[], None]]:
    """Yield a function that raises KeyboardInterrupt if SIGINT or SIGTERM has arrived.

    The exception therefore never interrupts a write or a Ray call.
    """
    received: list[int] = []

    def record_signal(number: int, frame: Any) -> None:
        if received:
            raise KeyboardInterrupt  # A second signal interrupts immediately.
        received.append(number)

    def check_signals() -> None:
        install_handler()  # Ray replaces the handlers when it starts.
        if received:
            raise KeyboardInterrupt

    with handle_signals([signal.SIGINT, signal.SIGTERM], record_signal) as install_handler:
        try:
            yield check_signals
        except SystemExit:  # Ray's SIGTERM handler raises this while Ray is starting.
            raise KeyboardInterrupt from None
