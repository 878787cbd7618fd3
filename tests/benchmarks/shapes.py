"""Graphs of other shapes than R-MAT, as NumPy or CuPy arrays of sources and destinations."""

import math


def _shuffled(xp, vertices):
    return xp.argsort(xp.random.default_rng(0).random(vertices))


def path(xp, vertices):
    names = _shuffled(xp, vertices)
    return names[:-1], names[1:]


def grid(xp, vertices):
    side = math.isqrt(vertices)
    ids = xp.arange(side * side).reshape(side, side)
    return tuple(xp.concatenate([ids[cut].ravel(), ids[:, cut].ravel()]) for cut in (slice(-1), slice(1, None)))


def hub(xp, vertices):
    """One vertex with an edge to every other, and as many edges again at random."""
    src, dst = xp.random.default_rng(0).integers(vertices, size=(2, vertices))
    return xp.concatenate([xp.zeros_like(src), src]), xp.concatenate([xp.arange(vertices), dst])


def uniform(xp, vertices):
    return tuple(xp.random.default_rng(0).integers(vertices, size=(2, 8 * vertices)))


def bipartite(xp, vertices):
    """Shoppers and a twentieth as many goods, of which a few sell most."""
    rng, goods = xp.random.default_rng(0), vertices // 20
    src = rng.integers(goods, vertices, size=8 * vertices)
    return src, (goods * rng.random(len(src)) ** 4).astype(src.dtype)


def planted(xp, vertices, size=1024):
    """Sixteen edges for each vertex, 70% of them within its community."""
    rng, count = xp.random.default_rng(0), 16 * vertices
    src, anywhere = rng.integers(vertices, size=(2, count))
    dst = xp.where(rng.random(count) < 0.7, src - src % size + anywhere % size, anywhere)
    names = _shuffled(xp, vertices)
    return names[src], names[dst]


SHAPES = {"path": path, "grid": grid, "hub": hub, "uniform": uniform}
