"""Kernels over the rows of a table: moving, converting, grouping, updating and caching them."""
