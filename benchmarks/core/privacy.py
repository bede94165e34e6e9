"""What a private run promises. It is decided here alone, from the run's settings."""

import dataclasses

from fedgenbench.benchmarks.core.settings import Setting, Settings, scoped

NOISE = scoped(
    "privacy",
    noise=Setting(
        "seeded",
        "secret is the default on your own data. seeded repeats, and only simulates ε.",
        choices=("secret", "seeded"),
    ),
)
"""For every benchmark that takes a user's own data."""

RELEASE = NOISE | scoped(
    "privacy",
    release=Setting(False, "Make synthetic data to publish, and book its budget."),
    total_epsilon=Setting(
        0.0,
        "What all releases of this data may spend; 0 for what the first one set.",
        minimum=0,
        maximum=1000,
    ),
)

PROTECTED = "privacy.protected"
"""Not a setting: tells `load` the unit of privacy, none of which may decide how data is read."""


@dataclasses.dataclass(frozen=True)
class Privacy:
    """A guarantee of (ε, δ)-differential privacy for adding or removing one unit.

    Attributes:
      epsilon: Its ε.
      delta: Its δ.
      unit: A `row`, `person`, `image`, `patient` or `client`.
      rows_per_unit: The most rows or images that a unit has.
      secret: Whether the noise and the coins are secret. Otherwise they follow from the seed.
      release: Whether the samples are for publishing, and are booked against the data's total.
      total_epsilon: That total, if the user gives it.
    """

    epsilon: float
    delta: float
    unit: str
    rows_per_unit: int = 1
    secret: bool = False
    release: bool = False
    total_epsilon: float = 0.0


def asked_by(settings: Settings) -> Privacy | None:
    """None if the settings ask for no privacy."""
    if not (settings.get("privacy.epsilon") and settings.get("privacy.private", True)):
        return None
    release = settings.get("privacy.release", False)
    unit, rows = settings.get("privacy.unit", "client"), settings.get("privacy.rows_per_person", 1)
    if settings.get("table.person_column"):
        unit = "person"
    elif unit == "image" and settings.get("privacy.images_per_patient"):
        unit, rows = "patient", settings["privacy.images_per_patient"]
    return Privacy(
        settings["privacy.epsilon"],
        settings["privacy.delta"],
        unit,
        rows,
        release or settings.get("privacy.noise") == "secret",
        release,
        settings.get("privacy.total_epsilon", 0.0),
    )
