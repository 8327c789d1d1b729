"""Installs signal handlers, keeps the user's code from replacing them, and knows which signals ask a run to stop."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
WAKE_SIGNAL = signal.SIGURG  # The system ignores it by default, so a late one is harmless.

SignalHandler = Callable[[int, FrameType | None], None]

_RECLAIM_SECONDS = 0.1
_CONTESTED_RECLAIM_SECONDS = 1e-3
_SIGACTION_BYTES = 256  # more than `struct sigaction` takes on any system

# `signal.signal` looks its work up in this module at each call, under whatever name a library has imported it.
_signal_module: Any = import_module("_signal")
_set_handler = _signal_module.signal
_get_handler = _signal_module.getsignal  # It is many times faster than `signal.getsignal`.
_libc = ctypes.PyDLL(None)


@dataclass(eq=False)
class _EngineHandler:
    """One of the engine's handlers, as Python holds it."""

    function: SignalHandler
    previous: Any  # None if it was not set from Python
    deferred: Any = None  # what the user's code has tried to set since
    has_expired: bool = False  # The user's code may have kept this handler, to call it or to set it again.

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.has_expired:
            self.function(number, frame)
        elif callable(self.previous):
            self.previous(number, frame)
        elif self.previous == signal.SIG_DFL and _get_handler(number) is self:
            _set_handler(number, self.previous)
            signal.raise_signal(number)

    @property
    def successor(self) -> Any:
        """The handler that the program would have without this one."""
        return self.previous if self.deferred is None else self.deferred


@dataclass
class _Holding:
    """The state of `hold_signals` in this process."""

    is_active: bool = False
    is_contested: bool = False  # Compiled code has replaced a handler, and may do so at every reset.
    actions: dict[int, bytes] = field(default_factory=dict)  # Python's own `struct sigaction`, by signal
    lock: Any = field(default_factory=threading.RLock)  # It is held to change a handler.


_holding = _Holding()
_before_fork = threading.local()


def handle_signals(numbers: Iterable[int], handler: SignalHandler) -> Callable[[], None]:
    """Install a handler, if this thread may, and return a function that puts the program's own ones back."""
    installed = {number: _install(number, handler) for number in numbers} if _is_main_thread() else {}

    def restore() -> None:
        with _holding.lock:
            for number, ours in installed.items():
                if _is_main_thread() and _get_handler(number) is ours:
                    _uninstall(number, ours)
                    ours.has_expired = True

    return restore


def ignore_stop_signals(numbers: Iterable[int] = STOP_SIGNALS) -> Callable[[], None]:
    """Leave it to the master to act on a signal that the launcher sends to every rank."""
    # An empty handler is used because an environment's child processes would inherit SIG_IGN.
    return handle_signals(numbers, lambda number, frame: None)


def is_handled(number: int) -> bool:
    """Whether `handle_signals` has set this signal's present handler."""
    return isinstance(_get_handler(number), _EngineHandler)


def call_programs_handler(number: int, frame: FrameType | None) -> None:
    """Pass a signal on to the handler that the program would have, if that is a function."""
    successor = _get_handler(number).successor
    if callable(successor):
        successor(number, frame)


@contextmanager
def hold_signals() -> Iterator[None]:
    """In this block, on the main thread, the user's code cannot take a signal away from `handle_signals`.

    A handler that it sets from Python waits until the engine's is removed. A thread undoes one set from C.
    """
    if _holding.is_active or not _is_main_thread():
        yield
        return
    released = threading.Event()
    reclaimer = threading.Thread(target=_keep_reclaiming, args=(released,), name="es-engine signals", daemon=True)
    reclaimer.start()
    try:
        _holding.is_active = True
        _signal_module.signal = _set_or_defer
        yield
    finally:
        _signal_module.signal = _set_handler
        _holding.is_active = False
        released.set()
        reclaimer.join()


def reclaim_contested_signals() -> None:
    """Call after a reset, so that a simulator which sets a handler there from C does not have it for the episode."""
    if _holding.is_contested and _holding.is_active:
        _reclaim()


def _install(number: int, function: SignalHandler) -> _EngineHandler:
    ours = _EngineHandler(function, _get_handler(number))
    with _holding.lock:
        _set_handler(number, ours)
        if number not in _holding.actions:
            _holding.actions[number] = _swap_action(number, None)
    return ours


def _uninstall(number: int, ours: _EngineHandler) -> None:
    if isinstance(ours.previous, _EngineHandler):  # An outer run still needs the signal.
        if ours.deferred is not None:
            ours.previous.deferred = ours.deferred
        _set_handler(number, ours.previous)
    elif ours.successor is not None:
        _set_handler(number, ours.successor)


def _set_or_defer(number: int, handler: Any) -> Any:
    """Stands in for `signal.signal`. A library that later puts back what this returned undoes its own change."""
    ours = _get_handler(number)
    if not isinstance(ours, _EngineHandler) or not _is_main_thread():
        return _set_handler(number, handler)
    replaced = ours if ours.deferred is None else ours.deferred
    ours.deferred = None if isinstance(handler, _EngineHandler) else handler
    return replaced


def _keep_reclaiming(released: threading.Event) -> None:
    while not released.wait(_CONTESTED_RECLAIM_SECONDS if _holding.is_contested else _RECLAIM_SECONDS):
        _reclaim()


def _reclaim() -> None:
    address = slice(ctypes.sizeof(ctypes.c_void_p))  # The structure begins with the handler's address.
    with _holding.lock:
        for number, action in list(_holding.actions.items()):
            if is_handled(number) and _swap_action(number, action)[address] != action[address]:
                _holding.is_contested = True


def _swap_action(number: int, action: bytes | None) -> bytes:
    """Set what the system does on a signal, unless `action` is None, and return what it did before."""
    previous = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _libc.sigaction(number, action, previous)
    return previous.raw


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _block_stop_signals() -> None:
    """Otherwise a child loses a signal that comes before it has its own handlers, as from `Pool.terminate`."""
    _before_fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _restore_mask() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _before_fork.mask)


def _release_in_child() -> None:
    """A child of the user's gets the user's handlers. Otherwise it obeys SIGTERM, and leaves a stop to the master."""
    global _holding
    numbers = [number for number in _holding.actions if is_handled(number)]
    _holding = _Holding()
    _signal_module.signal = _set_handler
    for number in numbers:
        ours = _get_handler(number)
        if ours.deferred is not None:
            _set_handler(number, ours.deferred)
        elif number not in STOP_SIGNALS:
            _uninstall(number, ours)
        elif number == signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
        else:
            signal.signal(number, lambda number, frame: None)
    _restore_mask()


os.register_at_fork(before=_block_stop_signals, after_in_parent=_restore_mask, after_in_child=_release_in_child)
