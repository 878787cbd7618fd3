"""Neighbour samples, random walks and what is built on them, over a graph in any tier."""
