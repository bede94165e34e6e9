"""The settings of `fedssyn_dsprites`."""

from fedgenbench.benchmarks.core.settings import Setting, scoped
from fedgenbench.benchmarks.metrics.features import FEATURES
from fedgenbench.benchmarks.suite.fedssyn.settings import EXPERIMENT
from fedgenbench.benchmarks.training.hyperparameters import CHECKPOINTS, SPLIT

SETTINGS = {
    **scoped(
        "clients",
        size=Setting(2000, "Real images of each client.", minimum=2, smoke=64, paper=55_296),
        fraction=Setting(1.0, "The leading share of them that generators see.", above=0, maximum=1),
    ),
    **scoped(
        "synthetic",
        count=Setting(500, "Images that each client makes.", minimum=1, smoke=16, paper=13_824),
        form=Setting(
            "binary", "Thresholded, as decoded, or drawn.", choices=("binary", "grey", "bernoulli")
        ),
        checkpoint=Setting(1.0, "Stop generators at this share of training.", choices=CHECKPOINTS),
    ),
    **EXPERIMENT,
    **scoped(
        "downstream",
        classifier=Setting(
            "centered",
            "Convolutions and a maximum, on the window around the centroid or on the whole image "
            "(pooled); or convolutions and a dense layer.",
            choices=("centered", "pooled", "dense"),
            paper="pooled",
        ),
    ),
    **scoped(
        "evaluation",
        split=SPLIT,
        features=FEATURES,
        images=Setting(1000, "Held-out images a client, at most.", minimum=2, smoke=32, paper=6144),
        accuracy_images=Setting(
            100, "Those of them that score the classifier.", minimum=1, smoke=10, paper=6144
        ),
        samples=Setting(
            250, "Those compared with as many samples.", minimum=2, smoke=16, paper=833
        ),
        likelihood_images=Setting(32, "Those behind elbo and nll.", minimum=1, smoke=4, paper=500),
        importance_draws=Setting(
            10, "Draws behind nll.", minimum=1, maximum=1_000_000, smoke=2, paper=5000
        ),
        classifier_steps=Setting(
            500, "Steps behind train_on_synthetic_accuracy.", minimum=1, smoke=10, paper=10_000
        ),
        dci=Setting(False, "Compute the DCI scores, which is slow.", paper=True),
    ),
}
