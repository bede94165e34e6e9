"""The rows that are private by design."""

from fedgenbench.benchmarks.core.settings import Setting, scoped
from fedgenbench.benchmarks.core.specs import Generator
from fedgenbench.benchmarks.suite.images import spec
from fedgenbench.benchmarks.training.hyperparameters import IMAGE_UNITS, always_private, declare

_MIXTURE = scoped(
    "model",
    code_size=Setting(0, "Principal axes; 0 to follow the noise.", minimum=0, maximum=256),
    components=Setting(0, "Of each class; 0 to follow the noise.", minimum=0, maximum=100),
    margin=spec.MARGIN,
    spread=Setting(1.3, "Widens the components.", above=0, maximum=10),
    texture=Setting(1.0, "The strength of noise in place of detail.", minimum=0, maximum=10),
)
_MERF = spec.network(
    latent_size=Setting(16, "The length of the noise.", minimum=1),
    random_features=Setting(
        4000, "Random features.", minimum=2, maximum=50_000, smoke=100, paper=10_000
    ),
    bandwidth=Setting(0.05, "Their kernel's variance, for each value of an image.", above=0),
) | declare(
    "training",
    rounds=(2, 16, 80),
    local_steps=(2, 50, 50),
    batch_size=(16, 200, 200),
    learning_rate=3e-3,
    rate_decay=0.5,
    optimizer="adam",
)

ROWS = (
    Generator(
        "dp_mixture",
        "Ours: a private Gaussian mixture for each class, from a few noisy sums.",
        "dp_mixture",
        settings=_MIXTURE | always_private(*IMAGE_UNITS),
        privacy_units=IMAGE_UNITS,
        can_release=True,
    ),
    Generator(
        "dp_merf",
        "DP-MERF: the server fits a generator to one noisy sum of random features.",
        "dp_merf",
        "feature_matcher",
        _MERF | always_private(*IMAGE_UNITS),
        privacy_units=IMAGE_UNITS,
        can_release=True,
    ),
)
