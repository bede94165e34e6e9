"""The error that stands for a user's mistake."""


class InputError(ValueError):
    """A request or a file cannot be used. The message names the cause and the cure."""
