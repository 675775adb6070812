"""The errors that cross layers, and how a sample's error is kept until it is raised."""

import traceback
from typing import Any


class Unsupported(Exception):
    """The dataset must run the stock way. The message gives the cause and the fix."""


class CacheError(RuntimeError):
    """A cache cannot be used. It is never a bad sample, so on_error="skip" does not hide it."""


class OriginalTraceback(Exception):
    pass


def without_frames(error: Exception) -> Exception:
    """The same exception, with its traceback as text in its cause.

    A frame holds its callers and their variables. So a kept error would tie its iterator into a
    cycle, and the workers of an abandoned one would live until the garbage collector ran.
    """
    if error.__traceback__:
        text = "".join(traceback.format_exception(error)).rstrip()
        error.__cause__, error.__context__ = OriginalTraceback(f"\n{text}"), None
    return error.with_traceback(None)


def naming_its_file(error: Exception, file: Any) -> Exception:
    """The same exception, with the path in its message if it lacked one."""
    if file is None or str(file) in str(error):
        return error
    if isinstance(error, OSError) and error.errno is not None:
        error.filename = error.filename or file
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} (in {file})",)
    else:
        error.args = (*error.args, f"in {file}")
    return error
