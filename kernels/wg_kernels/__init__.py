"""Kernels written once in Python and compiled for CPUs and GPUs: arrays in, arrays out."""
