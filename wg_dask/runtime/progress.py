"""Progress bars, which appear only once work has taken a while."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from wg_dask.runtime.config import option

QUIET_SECONDS = 1.0


@contextlib.contextmanager
def progress(label: str | None, total: int, unit: str = "task") -> Iterator[Callable[..., None]]:
    """Yield a function to call after each step, with figures to show beside the bar as keywords."""
    wanted = option("progress")
    if wanted == "auto":
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if label is None or not wanted:
        yield lambda **figures: None
        return
    from tqdm import tqdm

    done = threading.Event()
    with tqdm(desc=label, total=total, unit=unit, delay=QUIET_SECONDS, leave=False, miniters=0) as bar:

        def step(**figures: float) -> None:
            if figures:
                bar.set_postfix(figures, refresh=False)
            bar.update()

        def keep_time() -> None:
            """One step may take minutes, and the bar is drawn only when it is updated."""
            while not done.wait(QUIET_SECONDS + 0.1):
                bar.update(0)

        clock = threading.Thread(target=keep_time, daemon=True)
        clock.start()
        try:
            yield step
        finally:
            done.set()
            clock.join()
