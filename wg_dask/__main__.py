"""``python -m wg_dask`` runs the ``wg-dask`` command."""

from wg_dask.cli.main import main

if __name__ == "__main__":
    main()
