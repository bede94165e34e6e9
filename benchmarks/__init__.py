"""Benchmark definitions, the runner, metrics and reports. The public interface is `fedgenbench`."""

import importlib.util
import sys
from pathlib import Path

__version__ = "0.1.0"


def _refuse_hidden_packages() -> None:
    """Our packages have common names, so a user's own `data.py` can be found in their place."""
    root = Path(__file__).resolve().parent.parent
    for name in ("data", "federated", "models"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != root / name:
            message = (
                f"{spec.origin} hides fedgenbench's own `{name}` package. Rename it, or use the "
                "`fedgenbench` command, which does not import from the current folder."
            )
            if sys.argv[:1] == ["-m"]:  # Python is still looking for `-m benchmarks.COMMAND`.
                print(f"error: {message}", file=sys.stderr)
                raise SystemExit(2)
            raise ImportError(message)


_refuse_hidden_packages()
