"""Interrupt scopes, with real threads, signals and timers."""

# ruff: noqa: PT012 - The blocks under test are the `with` statements themselves.

import random
import signal
import threading
import time

import pytest

from es_engine.cluster import Interrupt, InterruptScope, handle_signals


def test_a_thread_ends_a_sleep_and_the_interrupt_names_its_scope():
    outer = InterruptScope()
    threading.Timer(0.01, outer.interrupt).start()
    with pytest.raises(Interrupt) as caught, outer, InterruptScope():
        time.sleep(60)
    assert caught.value.scope is outer


def test_a_signal_handler_interrupts_and_the_outermost_scope_wins():
    outer = InterruptScope()
    inner = InterruptScope()
    restore = handle_signals([signal.SIGUSR2], lambda number, frame: inner.interrupt())
    with pytest.raises(Interrupt) as caught, outer, inner:
        outer.interrupted = True
        signal.raise_signal(signal.SIGUSR2)
    restore()
    assert caught.value.scope is outer


def test_a_scope_that_is_not_open_raises_only_when_it_is_entered():
    scope = InterruptScope()
    with scope:
        pass
    with InterruptScope():
        scope.interrupt()
    with pytest.raises(Interrupt), scope:
        pytest.fail("the block ran")


def test_a_swallowed_interrupt_can_be_repeated():
    with pytest.raises(Interrupt), InterruptScope() as scope:
        with pytest.raises(Interrupt):
            scope.interrupt()
        scope.interrupt()


def test_a_timer_interrupts_and_puts_the_handler_back():
    before = signal.getsignal(signal.SIGALRM)
    scope = InterruptScope()
    with pytest.raises(Interrupt), scope.interrupt_after(0.01), scope:
        time.sleep(60)
    assert signal.getsignal(signal.SIGALRM) == before


def test_an_interrupt_at_any_moment_leaves_no_scope_open():
    generator = random.Random(0)
    for _ in range(2000):
        scope = InterruptScope()
        with pytest.raises(Interrupt), scope.interrupt_after(generator.uniform(1e-5, 1e-4)):
            while True:
                with scope:
                    pass
        scope.interrupt()  # This raises if the scope is still open.
