"""The two ways in which a generator can spoil its run."""


class DivergenceError(ArithmeticError):
    """A loss, a state or a sample is no longer a number."""


class InterfaceError(ValueError):
    """A generator's `method` did not keep to the interface."""

    def __init__(self, method: str, complaint: str) -> None:
        super().__init__(f"`{method}` {complaint}")
        self.method = method
