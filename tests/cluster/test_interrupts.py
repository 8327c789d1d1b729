"""Interrupt scopes, with real threads, signals and timers."""

# ruff: noqa: PT012 - The blocks under test are the `with` statements themselves.

import random
import signal
import sys
import threading
import time

import numpy as np
import pytest

from es_engine.cluster import Interrupt, InterruptScope, handle_signals, open_pool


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


def test_a_ctrl_c_just_as_the_master_ends_a_chunk_leaves_no_scope_open():
    def press_ctrl_c_in_exit(frame, event, argument):
        if event == "call" and frame.f_code is InterruptScope.__exit__.__code__:
            raise KeyboardInterrupt  # This also ends the profiling.

    def work(job, start, stop):
        time.sleep(0.01)
        return list(range(start, stop))

    with open_pool(2) as pool:
        pool.install(work)
        sys.setprofile(press_ctrl_c_in_exit)
        try:
            with pytest.raises(KeyboardInterrupt):
                pool.map(None, 20)
        finally:
            sys.setprofile(None)
        assert np.concatenate(pool.map(None, 20)).tolist() == list(range(20))
