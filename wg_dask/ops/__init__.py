"""Operators over tables: specs, inference, tiling, and lowering to Dask tasks."""
