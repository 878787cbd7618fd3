"""Seeded statistical tests. Each statistic is also given a planted bias, which it must catch."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import wg_dask as wg

DRAWS, LEVEL = 40_000, 1e-4


def star(weights, centres=1):
    """Each of the first ``centres`` vertices has an edge to each leaf, the leaves being numbered from 1000."""
    src, leaf = np.divmod(np.arange(centres * len(weights)), len(weights))
    return wg.Graph.from_edges({"src": src, "dst": 1000 + leaf, "w": np.asarray(weights, float)[leaf]}, weight="w")


def leaves(g, k, weight=None, count=DRAWS, seed=0):
    s = wg.sample_neighbors(g, np.zeros(count, int), [k], weight, seed=seed)
    return s.nodes[s.layers[0].neighbors].reshape(count, k) - 1000


def subset_chances(weights, k):
    """By drawing one at a time, in every order."""
    chances = Counter()
    for order in itertools.permutations(range(len(weights)), k):
        taken = np.asarray(weights, float)[list(order)]
        left = [sum(w for i, w in enumerate(weights) if i not in order[:j]) for j in range(k)]
        if taken.all():
            chances[tuple(sorted(order))] += np.prod(taken / left)
    return chances


def fit(outcomes, chances):
    """The p-value of the outcomes, with those that should be rare taken together."""
    counts = Counter(map(tuple, outcomes.tolist()))
    assert counts.keys() <= chances.keys()
    found, expected = np.array([(counts[o], chance * len(outcomes)) for o, chance in chances.items()]).T
    if (rare := expected < 5).any():
        found, expected = (np.append(a[~rare], a[rare].sum()) for a in (found, expected))
    return stats.chisquare(found, expected).pvalue


def independence(left, right):
    return stats.chi2_contingency(stats.contingency.crosstab(left, right).count).pvalue


def test_the_documented_inclusion_chances(device):
    shares = np.bincount(leaves(star([1, 2, 3]), 2, "weight", 200_000).ravel()) / 200_000
    np.testing.assert_allclose(shares, [5 / 12, 11 / 15, 17 / 20], atol=0.004)


@pytest.mark.parametrize(("degree", "k"), [(2, 1), (5, 2), (6, 5), (12, 3), (10, 9), (13, 11)])
def test_every_subset_is_equally_likely(device, degree, k):
    subsets = list(itertools.combinations(range(degree), k))
    chances, found = dict.fromkeys(subsets, 1 / len(subsets)), np.sort(leaves(star([1] * degree), k))
    assert fit(found, chances) > LEVEL
    found[::30] = subsets[0]
    assert fit(found, chances) < LEVEL


@pytest.mark.parametrize(
    ("weights", "k"),
    [
        ([1, 2, 3], 1),
        ([5, 0, 1, 1, 3, 0.5], 3),
        ([1e9, 1, 2, 1e7, 3, 4], 4),
        ([1e-300, 3e-300, 2e-300], 2),
        ([1e300] * 7, 6),
    ],
    ids=str,
)
def test_weighted_subsets_are_as_if_drawn_one_by_one(device, weights, k):
    chances = {subset: chance for subset, chance in subset_chances(weights, k).items() if chance > 1e-5}
    chances = {subset: chance / sum(chances.values()) for subset, chance in chances.items()}
    assert fit(np.sort(leaves(star(weights), k, "weight")), chances) > LEVEL
    biased = [weight * (1.2 if i == 2 else 1) for i, weight in enumerate(weights)]
    assert fit(np.sort(leaves(star(biased), k, "weight")), chances) < LEVEL


@pytest.mark.parametrize("k", [20, 64, 90])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_large_fanouts_include_each_edge_as_often_as_numpy_does(device, k, weight):
    weights, count = np.repeat([1, 3, 10, 0.5], 30) if weight else np.ones(120), 3000

    def difference(ours):
        rng = np.random.default_rng(0)
        theirs = np.argsort(rng.exponential(size=(count, 120)) / weights)[:, :k]
        shares = [np.bincount(np.unique(row) // 30, minlength=4) for row in (*ours, *theirs)]
        return stats.ttest_ind(shares[:count], shares[count:]).pvalue.min()

    assert difference(leaves(star(weights), k, weight, count)) > LEVEL
    assert difference(leaves(star(weights * np.repeat([1.15, 1, 1, 1], 30)), k, "weight", count)) < LEVEL


def test_an_edge_too_light_to_measure_is_still_drawn_last(device):
    assert np.sort(leaves(star([1e-200, 1, 0, 1e200]), 3, "weight", 50)).tolist() == [[0, 1, 3]] * 50


@pytest.mark.parametrize("weight", [None, "weight"])
def test_centres_hops_and_seeds_are_independent(device, weight):
    g = star([1, 2, 2, 3, 1], centres=2)
    s = wg.sample_neighbors(g, np.arange(DRAWS) % 2, [1, 1], weight, seed=0)
    first, second = (s.nodes[layer.neighbors] for layer in s.layers)
    next_seed = wg.sample_neighbors(g, np.arange(DRAWS) % 2, [1], weight, seed=1).to_frame()["dst"].to_numpy()
    pairs = [(first[::2], first[1::2]), (first[:-2], first[2:]), (first, second), (first[1:], second[:-1])]
    for left, right in [*pairs, (first, next_seed), (first[1:], next_seed[:-1]), (second, next_seed)]:
        assert independence(left, right) > LEVEL
        assert independence(left, np.where(np.arange(len(left)) % 20, right, left)) < LEVEL


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (500, 200)])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_walks_steps_follow_p_and_q(device, p, q, weight):
    weights = {(0, 1): 1, (1, 0): 2, (1, 2): 0.01, (1, 3): 1, (1, 4): 3, (0, 2): 1e-12, (2, 0): 1}
    src, dst = zip(*weights, strict=True)
    g = wg.Graph.from_edges({"src": src, "dst": dst, "w": list(weights.values())}, weight="w")

    def second_steps(p, q):
        walks = wg.random_walks(g, np.zeros(2 * DRAWS, int), 2, p, q, 0, weight)
        return walks[walks[:, 1] == 1][:, 2:]

    shares = {(v,): (weights[1, v] if weight else 1) / {0: p, 2: 1}.get(v, q) for v in (0, 2, 3, 4)}
    chances = {step: share / sum(shares.values()) for step, share in shares.items()}
    assert fit(second_steps(p, q), chances) > LEVEL
    assert fit(second_steps(p * 1.5, q / 1.5), chances) < LEVEL
