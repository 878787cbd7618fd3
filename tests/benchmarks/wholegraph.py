"""Start pylibwholegraph on one GPU, and make the id batches that both sides are given."""

import os
import socket

import torch


def connect():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    import librmm

    librmm.load_library()
    import pylibwholegraph.torch as theirs

    return theirs, theirs.init_torch_env_and_create_wm_comm(0, 1, 0, 1, wm_log_level="error")[0]


def id_batch(size, rows, zipf=False):
    """Uniform ids, or Zipf ids of exponent 1 whose hot rows are scattered over the table."""
    if not zipf:
        return torch.randint(rows, (size,), device="cuda")
    return ((rows ** torch.rand(size, device="cuda", dtype=torch.float64)).long() - 1) * 7_919_003 % rows
