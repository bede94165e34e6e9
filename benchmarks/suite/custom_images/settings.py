"""The settings of `custom_images`."""

from fedgenbench.benchmarks.core.privacy import RELEASE
from fedgenbench.benchmarks.core.settings import Setting, scoped, with_values
from fedgenbench.benchmarks.suite.images.settings import PARTITION, SCORING

_READING = scoped(
    "images",
    size=Setting(
        0,
        "The side to crop and scale to; 0 keeps the usual size up to 64, else 32.",
        minimum=0,
        maximum=256,
    ),
    colour=Setting("auto", "auto is grey if all images are.", choices=("auto", "grey", "rgb")),
    background=Setting("white", "What shows through transparency.", choices=("white", "black")),
    pages=Setting(
        "auto",
        "Of a file with several. auto is all, but asks under privacy.",
        choices=("auto", "all", "first"),
    ),
    folders=Setting(
        "auto",
        "The outer folders: classes or clients. Or each level, as in site/class/patient.",
    ),
    ignore=Setting("auto", "Patterns of files to leave out, parted by commas; auto for masks."),
    labels=Setting("auto", "The name of the files that list the labels; auto for labels.csv."),
    label_column=Setting("", "Their column of labels, if that is not clear."),
    patient_column=Setting("", "Their column of patients, or that array of an npz file."),
    patient_ids=Setting(
        "auto", "Whether each site numbers its own patients.", choices=("auto", "by_site", "shared")
    ),
    skip_damaged=Setting(False, "Leave out files that cannot be read, and name them."),
    classes=Setting("", "Declares the classes, parted by commas, so that none is guessed."),
    sites=Setting("", "Declares the clients likewise."),
    given_splits=Setting(True, "Keep the splits that the images come in, or else split anew."),
    bits=Setting(
        0,
        "How many a 16-bit image uses; 0 to see that for each client.",
        choices=(0, 8, 10, 12, 14, 16),
    ),
    site_bits=Setting("", "The same for single sites, as in north:16,south:12; or guess."),
)
_PATIENTS = scoped(
    "privacy",
    images_per_patient=Setting(
        0, "The most to use. Under privacy it is 1 if patients are known.", minimum=0, maximum=1000
    ),
)
SETTINGS = _READING | with_values(PARTITION, {}, smoke={"count": 3}) | SCORING | RELEASE | _PATIENTS
