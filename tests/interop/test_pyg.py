import numpy as np
import pandas as pd
import pytest

import wg_dask as wg
from tests.support import data_file, skewed_edges

torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
from wg_dask.interop.pyg import FeatureStore, GraphStore, NeighborSampler  # noqa: E402

EDGES = skewed_edges(60, 500)


@pytest.fixture
def g(device):
    return wg.Graph.from_edges(EDGES, weight="weight", vertices=range(60))


def stores(g):
    return FeatureStore(g, x=wg.Tensor.from_array(np.arange(60.0)[:, None], location="disk")), GraphStore(g)


def test_a_node_loaders_batches_are_parts_of_the_graph(g):
    def batches():
        torch.manual_seed(0)
        return list(pyg.loader.NodeLoader(stores(g), NeighborSampler(g, [3, 2]), torch.arange(10, 40), batch_size=8))

    edges, found = g.edges.compute(), batches()
    assert [batch.n_id.tolist() for batch in found] == [batch.n_id.tolist() for batch in batches()]
    for batch in found:
        assert batch.x.ravel().tolist() == batch.n_id.tolist()
        assert batch.n_id[: batch.batch_size].tolist() == (batch.input_id + 10).tolist()
        assert (
            batch.n_id[batch.edge_index].T.tolist()
            == edges.loc[batch.e_id.tolist(), ["src", "dst"]].to_numpy().tolist()
        )
        assert (sum(batch.num_sampled_nodes), sum(batch.num_sampled_edges)) == (batch.num_nodes, batch.num_edges)
        assert batch.edge_index[1, : batch.num_sampled_edges[0]].max() < batch.batch_size
    with pytest.raises(IndexError, match="60 vertices"):
        next(iter(pyg.loader.NodeLoader(stores(g), NeighborSampler(g, [1]), torch.tensor([60]))))


@pytest.mark.parametrize("negatives", [None, ("binary", 1.5), ("triplet", 1), ("triplet", 3)], ids=str)
def test_a_link_loader_with_negative_sampling(g, negatives):
    links = torch.as_tensor(EDGES[["src", "dst"]].to_numpy()[:20].T.copy())
    sampling = negatives and pyg.sampler.NegativeSampling(*negatives)
    loader = pyg.loader.LinkLoader(
        stores(g), NeighborSampler(g, [2]), (None, links), neg_sampling=sampling, batch_size=10
    )
    for batch, own in zip(loader, links.split(10, dim=1), strict=True):
        assert batch.x.ravel().tolist() == batch.n_id.tolist()
        if negatives and negatives[0] == "triplet":
            assert batch.n_id[torch.stack([batch.src_index, batch.dst_pos_index])].tolist() == own.tolist()
            assert batch.dst_neg_index.shape == (10, 3)[: 1 + (negatives[1] > 1)]
        else:
            assert batch.n_id[batch.edge_label_index[:, :10]].tolist() == own.tolist()
            assert batch.edge_label.tolist() == [1] * 10 + [0] * 15 if negatives else "edge_label" not in batch


def test_the_stores_own_interface(g):
    features, graph = stores(g)
    where = {"group_name": None, "attr_name": "z"}
    features.put_tensor(torch.zeros(60, 2), index=None, **where)
    features.put_tensor(torch.ones(1, 2), index=torch.tensor([4]), **where)
    assert features.get_tensor(index=slice(3, 5), **where).tolist() == [[0, 0], [1, 1]]
    assert FeatureStore(g, range(59, -1, -1), z=torch.ones(60)).get_tensor(index=torch.tensor([-1]), **where) == 0
    assert features.get_tensor_size(**where) == (60, 2)
    assert features.remove_tensor(index=None, **where)
    assert [attr.attr_name for attr in features.get_all_tensor_attrs()] == ["x"]
    edges = g.edges.compute()
    assert [end.tolist() for end in graph.coo()[:2]] == [edges["src"].tolist(), edges["dst"].tolist()]
    assert graph.csc()[1].diff().tolist() == np.bincount(edges["dst"], minlength=60).tolist()


def test_graphsage_on_cora_is_as_good_as_in_plain_pyg(device):
    papers = pd.read_csv(data_file("cora/cora.content.gz"), sep="\t", header=None)
    cites = pd.read_csv(data_file("cora/cora.cites"), sep="\t", names=["dst", "src"])
    ids, x, y = papers[0].to_numpy(), papers.iloc[:, 1:-1].to_numpy(np.float32), pd.factorize(papers.iloc[:, -1])[0]
    place, train, test = "cuda" if device == "gpu" else "cpu", slice(0, 140), slice(500, 1500)

    def accuracy(seed, training, testing):
        """Each yields a batch, its scored nodes and their labels."""
        torch.manual_seed(seed)
        model = pyg.nn.GraphSAGE(1433, 32, 2, 7, dropout=0.5).to(place)
        optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
        for _ in range(30):
            for batch, scored in training():
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(batch.x, batch.edge_index)[scored], batch.y[scored]).backward()
                optimizer.step()
        with torch.no_grad():
            right = [model.eval()(b.x, b.edge_index)[s].argmax(1) == b.y[s] for b, s in testing()]
        return torch.cat(right).float().mean().item()

    rows = torch.as_tensor(pd.Index(ids).get_indexer(cites.to_numpy().ravel()).reshape(-1, 2).T.copy())
    whole = pyg.data.Data(torch.tensor(x), pyg.utils.to_undirected(rows), y=torch.tensor(y)).to(place)
    g = wg.Graph.from_edges(cites, directed=False)
    ours = FeatureStore(g, ids, x=wg.Tensor.from_array(x, location="host"), y=y), GraphStore(g)

    def sampled(part, fanouts):
        loader = pyg.loader.NodeLoader(
            ours, NeighborSampler(g, fanouts), torch.tensor(g.positions(ids[part])), batch_size=140
        )
        return lambda: ((batch, slice(batch.batch_size)) for batch in loader)

    plain = np.mean([accuracy(seed, lambda: [(whole, train)], lambda: [(whole, test)]) for seed in range(3)])
    found = np.mean([accuracy(seed, sampled(train, [10, 10]), sampled(test, [-1, -1])) for seed in range(3)])
    print(f"plain {plain:.3f}, through the stores {found:.3f}")
    assert plain > 0.75
    assert abs(found - plain) <= 0.02
