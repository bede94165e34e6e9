"""The settings of `custom_images`."""

from fedgenbench.benchmarks.core.privacy import RELEASE
from fedgenbench.benchmarks.core.settings import Setting, scoped, with_values
from fedgenbench.benchmarks.suite.images.settings import PARTITION, SCORING

_READING = scoped(
    "images",
    size=Setting(
        0,
        "The side to crop and scale to; 0 keeps equal ones up to 64, else 32.",
        minimum=0,
        maximum=256,
    ),
    colour=Setting("auto", "auto is grey if all images are.", choices=("auto", "grey", "rgb")),
    background=Setting("white", "What shows through transparency.", choices=("white", "black")),
    folders=Setting("auto", "What the outer folders are.", choices=("auto", "classes", "clients")),
    skip_damaged=Setting(False, "Leave out files that cannot be read, and name them."),
    classes=Setting("", "Declares the classes, parted by commas, so that none is guessed."),
    sites=Setting("", "Declares the clients likewise."),
    bits=Setting(
        0,
        "How many a 16-bit image uses; 0 to see that for each client.",
        choices=(0, 8, 10, 12, 14, 16),
    ),
)
SETTINGS = _READING | with_values(PARTITION, {}, smoke={"count": 3}) | SCORING | RELEASE
