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
