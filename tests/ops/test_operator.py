import pickle

import dask
import numpy as np
import pytest

import wg_dask as wg
from wg_dask.ops.frames import frame_of_tables
from wg_dask.ops.operator import Planned, Tiling, operator, registry
from wg_dask.ops.spec import Field, TableSpec
from wg_dask.ops.table import Table
from wg_dask.ops.tensor_spec import Range
from wg_dask.runtime.node import Node


def only_integers(table, above):
    if table.fields["x"] != Field.of(np.int64):
        raise TypeError("x must be int64")


@operator(
    lambda table, above: table.at_most(table.rows.hi),
    lambda call: Tiling(call.input_bytes, 3 * call.output.max_nbytes, tile=call.budget // 2**16),
    only_integers,
)
def keep_large(target, table, above, tile):
    x = table.array(target, "x")
    return Table.of(x=target.xp.concatenate([x[i : i + tile][x[i : i + tile] > above] for i in range(0, len(x), tile)]))


def source(values):
    table = Table.of(x=np.array(values))
    return Node.holding(table, table.spec)


def test_the_hooks_give_dask_its_meta_and_the_task_its_bound_and_tile(device, budget, nothing_runs):
    with budget("512KiB"), nothing_runs():
        node = keep_large(source(range(10)), above=6)
        frame = frame_of_tables("large", [node], cudf=False)
    assert node.spec == TableSpec(Range(0, 10), {"x": Field.of(np.int64)})
    assert (node.function.tiling.tile, node.function.tiling.reads) == ({"cpu": 4, "gpu": 5}[device], 80)
    assert frame.dtypes.to_dict() == {"x": np.int64}
    assert frame.compute()["x"].tolist() == [7, 8, 9]
    with pytest.raises(TypeError, match="x must be int64"):
        keep_large(source([0.5]), above=0)


def test_every_task_of_a_built_in_is_an_operator_that_pickles_by_name():
    with dask.config.set({"wg-dask.device": "cpu"}):
        g = wg.Graph.from_edges({"src": [1, 2], "dst": [2, 3]}, npartitions=2)
        frame = g.groupby(wg.dst()).agg(n=wg.count())
    assert {step.name for step in wg.explain(frame).steps} <= registry.keys()
    task = frame.expr.operands[0].roots[0].function
    assert isinstance(task, Planned)
    assert pickle.loads(pickle.dumps(task)).operator is task.operator
