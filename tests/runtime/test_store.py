import gc
import threading

import numpy as np

from wg_dask.runtime.block import Block
from wg_dask.runtime.store import HOST, store


def test_a_block_that_dies_while_another_thread_makes_room_is_taken_off_the_count_once():
    gc.collect()
    host = store.tiers[HOST]
    store.make_room(HOST, host.budget + 1)
    before, blocks = host.held, [Block(np.zeros(1000))]
    dropping = threading.Thread(target=blocks.clear)
    with store.lock:
        dropping.start()
        dropping.join(0.2)
        store.make_room(HOST, host.budget + 1)
    dropping.join()
    assert host.held == before


def test_a_task_waits_for_room_that_another_has_filled_with_blocks_of_its_own():
    gc.collect()
    host, peaks = store.tiers[HOST], []
    store.make_room(HOST, host.budget + 1)
    budget, host.budget, host.peak = host.budget, host.held + 20_000, 0

    def second():
        with store.admit(HOST, 0, 10_000):
            peaks.append(host.peak)

    waiting = threading.Thread(target=second)
    try:
        with store.admit(HOST, 0, 10_000):
            store.pin(Block(np.zeros(1000)))
            waiting.start()
            waiting.join(0.2)
        waiting.join()
        assert peaks[0] <= host.budget
    finally:
        host.budget = budget
