"""The errors that a faulty generator causes."""


class DivergenceError(ArithmeticError):
    """A loss, a state or a sample has become NaN or infinite."""


class InterfaceError(ValueError):
    """A generator's `method` did not keep to the interface."""

    def __init__(self, method: str, complaint: str) -> None:
        super().__init__(f"`{method}` {complaint}")
        self.method = method
