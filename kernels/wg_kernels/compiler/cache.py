"""The per-user folder that holds generated modules and their machine code."""

import hashlib
import importlib.util
import os
import sys
import uuid
from pathlib import Path
from types import ModuleType

import platformdirs


def folder() -> Path:
    """The cache folder: ``WG_DASK_CACHE_DIR``, else the user's own cache directory."""
    path = Path(os.environ.get("WG_DASK_CACHE_DIR") or platformdirs.user_cache_path("wg-dask")) / "kernels"
    # What lies here gets executed, so only its owner may write to it.
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def publish(path: Path, content: bytes) -> None:
    """Make ``path`` appear whole. The first writer wins, since Numba keys its cache on the file's time."""
    scratch = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        scratch.write_bytes(content)
        if not path.exists():
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def load_module(name: str, text: str) -> ModuleType:
    """Import ``text`` from a file named by its hash."""
    name = f"wg_{name}_{digest(text)}"
    if name in sys.modules:
        return sys.modules[name]
    path = folder() / f"{name}.py"
    if not path.exists():
        publish(path, text.encode())
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    exec(compile(text, str(path), "exec"), module.__dict__)
    sys.modules[name] = module
    return module
