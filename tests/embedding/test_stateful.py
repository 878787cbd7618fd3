"""Any sequence of calls gives what plain NumPy does."""

import shutil
import tempfile

import dask
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import wg_dask as wg
from tests.embedding.model import Model
from tests.support import LOCATIONS, on_host
from wg_kernels.targets import get_target

ROWS = 60
OPTIMIZERS = [wg.SGD(0.1, 0.1), wg.AdaGrad(0.1), wg.RMSProp(0.1, 0.1), wg.Adam(0.1), wg.AdamW(0.1, 0.1)]
caches = st.none() | st.builds(wg.Cache, st.sampled_from([0.1, 0.4, 1]), st.sampled_from(["readonly", "readwrite"]))
places = st.fixed_dictionaries(
    {"location": st.sampled_from(["disk", *LOCATIONS]), "cache": caches, "npartitions": st.integers(1, 4)}
)
batches = st.tuples(st.integers(0, 2**32), st.sampled_from([0, 3, 20, 150]), st.booleans())


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.saved, self.e = tempfile.mkdtemp(), None, None
        self.xp = get_target(dask.config.get("wg-dask.device")).xp

    def teardown(self):
        if self.e is not None:
            self.model.assert_matches(self.e, 1e-4)
        shutil.rmtree(self.folder)

    def draw(self, batch, width=None):
        seed, count, on_device = batch
        rng = np.random.default_rng(seed)
        ids = (rng.zipf(1.2, count) + seed % 3 * 20) % (ROWS + 1) - 1
        values = rng.normal(size=(count, width or self.e.shape[1])).astype(np.float32)
        return ids, values, self.xp.asarray if on_device else np.asarray

    @initialize(place=places, optimizer=st.sampled_from(OPTIMIZERS), width=st.sampled_from([3, 8]))
    def create(self, place, optimizer, width):
        self.e = wg.Embedding((ROWS, width), optimizer, **place)
        self.model = Model(self.e.compute(), optimizer)

    @rule(batch=batches)
    def gather(self, batch):
        ids, _, put = self.draw(batch)
        for name, model in {None: self.model.table, **self.model.states}.items():
            found = (self.e.state(name) if name else self.e).gather(put(ids))
            np.testing.assert_allclose(on_host(found), model[ids] * (ids >= 0)[:, None], rtol=1e-4, atol=1e-4)

    @rule(batch=batches, column=st.sampled_from([0, 2]))
    def scatter(self, batch, column):
        ids, values, put = self.draw(batch, self.e.shape[1] - column)
        self.e.table[:, column:].scatter(put(ids), put(values))
        for i, row in zip(ids[ids >= 0], values[ids >= 0], strict=True):
            self.model.table[i, column:] = row

    @rule(batch=batches)
    def step(self, batch):
        ids, gradients, put = self.draw(batch)
        self.e.apply_gradients(put(ids), put(gradients))
        self.model.step(ids, gradients)

    @rule(call=st.sampled_from(["writeback", "drop_cache"]))
    def flush(self, call):
        getattr(self.e, call)()

    @rule()
    def persist(self):
        (self.e,) = dask.persist(self.e.persist())
        np.testing.assert_allclose(self.e.table.to_dask_array().compute(), self.model.table, rtol=1e-4, atol=1e-4)

    @rule()
    def save(self):
        self.e.save(self.folder)
        self.saved = self.model.table.copy(), {name: state.copy() for name, state in self.model.states.items()}

    @precondition(lambda self: self.saved)
    @rule(place=places)
    def close_and_open(self, place):
        self.e.close()
        with pytest.raises(ValueError, match="closed"):
            self.e.gather([0])
        self.e = wg.Embedding.open(self.folder, **place)
        self.model.table, self.model.states = self.saved[0].copy(), {n: s.copy() for n, s in self.saved[1].items()}


def test_an_embedding_never_departs_from_the_model(device):
    run_state_machine_as_test(Machine, settings=settings(max_examples=80, stateful_step_count=40))
