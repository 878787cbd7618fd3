"""The ``wg-dask`` command."""
