"""Trainable tables: optimizers, caches, checkpoints and search, over tensors."""
