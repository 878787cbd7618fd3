"""The Graph collection: its build, its expressions, and the primitives over its edges."""
