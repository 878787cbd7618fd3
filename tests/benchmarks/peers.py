"""SuiteSparse:GraphBLAS on the CPU. Each function builds its matrix, and returns the call to time."""

import numpy as np
import pandas as pd
from suitesparse_graphblas import check_status, ffi, initialize, lib, utils
from suitesparse_graphblas.api import matrix, vector

initialize()


def _matrix(rows, columns, size, kind, build, one, merge):
    made, ones = matrix.matrix_new(kind, size, size), np.full(len(rows), one)
    ends = (ffi.from_buffer("GrB_Index[]", end.astype(np.uint64)) for end in (rows, columns))
    check_status(made, build(made[0], *ends, ffi.cast("void *", ffi.from_buffer(ones)), len(ones), merge))
    matrix.matrix_wait(made)
    return made


def _lent(values):
    """A full float32 vector that reads the array in place."""
    made, address = vector.vector_new(lib.GrB_FP32, 0), ffi.new("void **", ffi.from_buffer(values))
    sizes = len(values), values.nbytes
    check_status(made, lib.GxB_Vector_load(made[0], address, lib.GrB_FP32, *sizes, lib.GxB_IS_READONLY, ffi.NULL))
    return made


def _claimed(full, dtype):
    """A full vector's own memory, as an array."""
    address, count = ffi.new("void **"), ffi.new("uint64_t *")
    outputs = address, ffi.new("GrB_Type *"), count, ffi.new("uint64_t *"), ffi.new("int *")
    check_status(full, lib.GxB_Vector_unload(full[0], *outputs, ffi.NULL))
    return utils.claim_buffer(ffi, address[0], count[0], np.dtype(dtype))


def pagerank(src, dst, vertices, sweeps):
    incoming = _matrix(dst, src, vertices, lib.GrB_FP32, lib.GrB_Matrix_build_FP32, np.float32(1), lib.GrB_PLUS_FP32)
    out = np.bincount(src, minlength=vertices)
    scale, dangling = np.divide(1, out, where=out > 0, out=np.zeros(vertices, np.float32)), np.flatnonzero(out == 0)

    def run(alpha):
        rank = np.full(vertices, 1 / vertices, np.float32)
        for _ in range(sweeps):
            base = (1 - alpha + alpha * rank[dangling].sum(dtype=float)) / vertices
            share, inflow = rank * scale * np.float32(alpha), vector.vector_new(lib.GrB_FP32, vertices)
            lib.GrB_Vector_assign_FP32(inflow[0], ffi.NULL, ffi.NULL, base, lib.GrB_ALL, vertices, ffi.NULL)
            vector.vector_mxv(inflow, lib.GrB_PLUS_TIMES_SEMIRING_FP32, incoming, _lent(share), accum=lib.GrB_PLUS_FP32)
            rank = _claimed(inflow, np.float32)
        return pd.DataFrame({"vertex": np.arange(vertices), "pagerank": rank}, copy=False)

    return run


def bfs(src, dst, vertices):
    arcs = _matrix(src, dst, vertices, lib.GrB_BOOL, lib.GrB_Matrix_build_BOOL, True, lib.GrB_LOR)
    # One value for all, which spares reading them.
    everything = lib.GrB_ALL, vertices, lib.GrB_ALL, vertices
    check_status(arcs, lib.GrB_Matrix_assign_BOOL(arcs[0], arcs[0], ffi.NULL, True, *everything, lib.GrB_DESC_S))

    def run(source):
        levels, frontier = (vector.vector_new(kind, vertices) for kind in (lib.GrB_INT32, lib.GrB_BOOL))

        def mark(mask, level, how):
            arguments = levels[0], mask[0], ffi.NULL, level, lib.GrB_ALL, vertices, how
            check_status(levels, lib.GrB_Vector_assign_INT32(*arguments))

        vector.set_bool(frontier, True, source)
        for level in range(vertices):
            mark(frontier, level, lib.GrB_DESC_S)
            vector.vector_vxm(frontier, lib.GxB_ANY_PAIR_BOOL, frontier, arcs, mask=levels, desc=lib.GrB_DESC_RSC)
            if not vector.vector_nvals(frontier):
                break
        mark(levels, -1, lib.GrB_DESC_SC)
        return _claimed(levels, np.int32)

    return run
