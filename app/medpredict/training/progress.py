"""A bar on standard error, if that is a terminal and the fits take over a second."""

from typing import Any

from tqdm import tqdm


def progress(what: str, fits: int) -> "tqdm[Any]":
    return tqdm(range(fits), what, unit="fit", delay=1, leave=False, disable=None)
