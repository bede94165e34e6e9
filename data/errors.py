"""The error that stands for a user's mistake."""


class InputError(ValueError):
    """A request or a file cannot be used, through no fault of fedgenbench.

    Commands print the message without a traceback, and exit with status 2.

    Args:
      *args: The message, which names the cause and what to do about it.
    """
