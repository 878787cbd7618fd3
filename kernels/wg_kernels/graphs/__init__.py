"""The loops of graph algorithms that are not folds: frontiers, disjoint sets, tallies and intersections."""
