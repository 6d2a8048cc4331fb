"""Refuses work that the machine has no memory for."""

from covey.core.errors import ModelError


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse, before any work, `size` bytes that the machine cannot hold."""
    if size > 2**28:
        import psutil

        if size > (free := psutil.virtual_memory().available) * 0.8:
            raise ModelError(
                f"{what} needs {size / 2**30:,.1f} GiB, but {free / 2**30:.1f} GiB are free. {remedy}"
            )
