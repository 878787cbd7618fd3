"""The optimizers in plain NumPy, written from their formulas."""

import numpy as np

import wg_dask as wg

F = np.float32


class Model:
    def __init__(self, table, optimizer):
        self.table, self.optimizer = table.copy(), optimizer
        self.states = {name: np.zeros(table.shape, F) for name in optimizer.state_names}
        if "beta12t" in self.states:
            self.states["beta12t"] = np.ones((len(table), 2), F)

    def step(self, ids, gradients):
        o, s, live = self.optimizer, self.states, ids >= 0
        rows, inverse = np.unique(ids[live], return_inverse=True)
        total = np.zeros((len(rows), self.table.shape[1]))
        np.add.at(total, inverse, gradients[live])
        g, w = total.astype(F), self.table[rows]
        if getattr(o, "adam_w", False):
            w = w - o.lr * o.weight_decay * w
        else:
            g = g + o.weight_decay * w.astype(F)
        if isinstance(o, wg.AdaGrad):
            s["state_sum"][rows] += g * g
            g = g / (np.sqrt(s["state_sum"][rows]) + o.epsilon)
        elif isinstance(o, wg.RMSProp):
            s["v"][rows] = o.alpha * s["v"][rows] + (1 - F(o.alpha)) * g * g
            g = g / (np.sqrt(s["v"][rows]) + o.epsilon)
        elif isinstance(o, wg.Adam):
            s["beta12t"][rows] *= np.array([o.beta1, o.beta2], F)
            s["m"][rows] = o.beta1 * s["m"][rows] + (1 - F(o.beta1)) * g
            s["v"][rows] = o.beta2 * s["v"][rows] + (1 - F(o.beta2)) * g * g
            left = 1 - s["beta12t"][rows]
            g = s["m"][rows] / left[:, :1] / (np.sqrt(s["v"][rows] / left[:, 1:]) + o.epsilon)
        self.table[rows] = w - o.lr * g

    def assert_matches(self, embedding, tolerance=1e-5):
        np.testing.assert_allclose(embedding.compute(), self.table, rtol=tolerance, atol=tolerance)
        for name, state in self.states.items():
            np.testing.assert_allclose(embedding.state(name).compute(), state, rtol=tolerance, atol=tolerance)
