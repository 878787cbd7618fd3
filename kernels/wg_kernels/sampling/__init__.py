"""Kernels that sample a CSR graph. Only integers decide a draw, so every target makes the same one."""
