"""Plots of graphs of any size, drawn with Matplotlib. The data is reduced where it lies."""

from wg_dask.plot.degrees import degree_distribution
from wg_dask.plot.flows import community_flows
from wg_dask.plot.neighbors import neighborhood

__all__ = ["community_flows", "degree_distribution", "neighborhood"]
