"""Graph algorithms, one to a file, each a short program over the primitives."""
