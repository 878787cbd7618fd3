"""What users' kernels are written with. docs/operators.md describes the language."""

from wg_dask.operators.kernels import helper, kernel
from wg_kernels.language import In, Out, exchange, fetch_add, fetch_max, fetch_min, item_count, items, lane, lane_bits

__all__ = [
    "In",
    "Out",
    "exchange",
    "fetch_add",
    "fetch_max",
    "fetch_min",
    "helper",
    "item_count",
    "items",
    "kernel",
    "lane",
    "lane_bits",
]
