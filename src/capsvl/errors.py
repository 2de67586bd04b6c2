"""The one error that means "your input, not our code"."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """Bad input. The message names the file and the item, so commands print it without a traceback."""


def some(items: Collection[object], most: int = 5) -> str:
    """List the first few items for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item) for item in islice(items, most)) + rest


@contextmanager
def naming(item: str) -> Iterator[None]:
    """Report whatever a malformed record raises as an `InputError` that names the record."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{item}: {error} is missing") from error
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{item}: {error}") from error


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    """End a command with a one-line message when its input is at fault."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
