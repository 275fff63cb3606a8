"""Exception classes. Each message is one line that names the file or option, the problem and the remedy."""


class RoadsegError(Exception):
    """Base class of roadseg's exceptions. The CLI prints the message and exits with status 1."""


class InputError(RoadsegError):
    """An input is missing, corrupt or of an unsupported type."""


class RoadClassRequiredError(InputError):
    """A raster has several classes, and `--class` must select the one that represents roads."""


class OutputError(RoadsegError):
    """An output already exists or cannot be written."""


class UsageError(RoadsegError):
    """The arguments are invalid regardless of the contents of the inputs. The CLI exits with status 2."""


def format_error(error: BaseException, input_name: str | None = None) -> str:
    """Return the user-facing message for `error`.

    A `RoadsegError` already names its file. The message of any other exception is prefixed with `input_name`.
    """
    if isinstance(error, RoadsegError):
        return str(error)
    if isinstance(error, MemoryError):
        message = "out of memory; reduce --jobs"
    else:
        message = f"unexpected {type(error).__name__} ({error}); rerun with -v for the traceback"
    return f"{input_name}: {message}" if input_name else message
