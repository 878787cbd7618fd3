import importlib
import pkgutil
import textwrap
from typing import Any

import numpy as np
import pytest

import wg_dask as wg
import wg_kernels
from tests.support import run_python
from wg_kernels.compiler.kernel import Kernel, kernel
from wg_kernels.language import In, Out, helper, items
from wg_kernels.targets import has_gpu
from wg_kernels.targets.base import to_numpy

BIAS = np.int64(7)


@helper
def twice(value):
    return value * 2


@kernel
def scale(values: In[np.integer[Any]], offset: int, out: Out[np.int64]) -> None:
    for i in items():
        out[i] = twice(values[i]) + offset + BIAS


@pytest.mark.parametrize("count", [0, 1, 257, 300_001])
@pytest.mark.parametrize("dtype", ["int16", "int64"])
def test_one_body_runs_on_each_target(target, count, dtype):
    values, out = np.arange(count).astype(dtype), target.xp.full(count + 1, -1, np.int64)
    scale(target, count, target.asarray(values), 3, out)
    assert to_numpy(out).tolist() == [*(values.astype(np.int64) * 2 + 10), -1]


def test_the_launcher_refuses_what_the_kernel_cannot_take(target):
    xp = target.xp
    values, out = xp.arange(8), xp.zeros(8, np.int64)
    scale(target, 8, values, 0, out)
    with pytest.raises(TypeError, match="values must be an array of integer, not an array of float32"):
        scale(target, 8, values.astype(np.float32), 0, out)
    with pytest.raises(TypeError, match="out must be an array of int64, not an array of int32"):
        scale(target, 8, values, 0, out.astype(np.int32))
    with pytest.raises(TypeError, match="offset must be int, not an array"):
        scale(target, 8, values, values, out)
    with pytest.raises(TypeError, match="values must be a number or an array on the"):
        scale(target, 8, [1, 2], 0, out)
    with pytest.raises(TypeError, match="takes 3 arguments"):
        scale(target, 8, values, out)
    for wrong in (values[::2], values.reshape(2, 4)):
        with pytest.raises(ValueError, match="values must be a contiguous 1-D array"):
            scale(target, 4, wrong, 0, out)


def test_a_read_only_array_is_read_but_never_written():
    from wg_kernels.targets import get_target

    frozen, out = np.arange(4), np.zeros(4, np.int64)
    frozen.flags.writeable = False
    scale(get_target("cpu"), 4, frozen, 0, out)
    assert out.tolist() == [7, 9, 11, 13]
    with pytest.raises(ValueError, match="read-only"):
        scale(get_target("cpu"), 4, out, 0, frozen)


def in_new_process(folder, source):
    (folder / "script.py").write_text(textwrap.dedent(source))
    done = run_python("-B", folder / "script.py", env={"WG_DASK_CACHE_DIR": str(folder / "cache")})
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def cached_files(folder):
    return {path: path.stat().st_mtime_ns for path in (folder / "cache").rglob("*") if path.is_file()}


def test_an_edited_helper_or_constant_never_gets_the_old_code(device, tmp_path):
    script = """
        import numpy as np
        from wg_kernels.compiler.kernel import kernel
        from wg_kernels.language import Out, helper, items
        from wg_kernels.targets import get_target
        STEP = {step}
        @helper
        def inner_most(x):
            return x {operator} STEP
        @helper
        def outer(x):
            return inner_most(x)
        @kernel
        def fill(out: Out[np.int64]):
            for i in items():
                out[i] = outer(i)
        target = get_target("{device}")
        out = target.xp.zeros(3, np.int64)
        fill(target, 3, out)
        print(out.tolist())
    """

    def run(operator, step):
        return in_new_process(tmp_path, script.format(operator=operator, step=step, device=device))

    assert [run("+", 2), run("*", 2), run("*", 3)] == ["[2, 3, 4]", "[0, 2, 4]", "[0, 3, 6]"]
    before = cached_files(tmp_path)
    assert any(path.suffix == {"cpu": ".nbc", "gpu": ".cubin"}[device] for path in before)
    assert run("+", 2) == "[2, 3, 4]"
    assert cached_files(tmp_path) == before


def test_two_expressions_never_share_code_but_two_constants_do(device, tmp_path):
    script = """
        import numpy as np
        from wg_kernels.fold import evaluate
        from wg_kernels.targets import get_target
        from wg_kernels.terms import ELEMENT, apply, scalar
        term = apply("{ufunc}", ELEMENT, scalar({constant}, np.int64))
        print(evaluate(get_target("{device}"), 3, [term])[0].tolist())
    """

    def run(ufunc, constant):
        return in_new_process(tmp_path, script.format(ufunc=ufunc, constant=constant, device=device))

    assert [run("add", 2), run("multiply", 2)] == ["[2, 3, 4]", "[0, 2, 4]"]
    before = cached_files(tmp_path)
    assert run("add", 40) == "[40, 41, 42]"
    assert cached_files(tmp_path) == before


@pytest.mark.skipif(has_gpu(), reason="the suite runs the kernels on the GPU itself")
def test_every_kernel_compiles_for_sm_90(also_compile_for_the_gpu):
    pytest.importorskip("cupy")
    g = wg.Graph.from_edges({"src": ["a", "b"], "dst": ["b", "b"]}).join({"vertex": ["a", "b"], "team": [1, 2]})
    assert len(g.groupby(wg.src("team"), wg.dst("team")).agg(n=wg.count()).compute()) == 2
    wg.Tensor.zeros(3).scatter([1], [1.0])
    wg.bfs(g, "a")
    wg.Graph.from_edges({"src": [0] * 20_000, "dst": [1] * 20_000})  # enough arcs to be sorted in buckets
    names = [m.name for m in pkgutil.iter_modules(wg_kernels.__path__, "wg_kernels.")]
    kernels = {k.function for n in names for k in vars(importlib.import_module(n)).values() if isinstance(k, Kernel)}
    assert len(kernels) >= 9
    assert kernels <= also_compile_for_the_gpu
