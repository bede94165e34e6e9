"""The checks that decide whether a row is ranked, tried on a dry run."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fedgenbench.benchmarks.checks.dry_run import DryRun
from fedgenbench.benchmarks.core import error_format, progress
from fedgenbench.benchmarks.metrics import likelihood, membership, memorisation
from fedgenbench.benchmarks.metrics.parts import Scorer, Scores
from fedgenbench.benchmarks.privacy import guarantee
from fedgenbench.benchmarks.suite import learning
from fedgenbench.benchmarks.suite.scoring import Inputs
from fedgenbench.benchmarks.training.loop import STAGE, Loop
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.api.errors import InterfaceError


class Eligibility:
    def __init__(self, dry_run: DryRun) -> None:
        self._dry_run = dry_run
        self._run = dry_run.run

    @functools.cached_property
    def _inputs(self) -> Inputs:
        benchmark, run, trained = self._dry_run.benchmark, self._run, self._dry_run.trained
        run.history = list(self._dry_run.history)
        guarantee.settle(run, trained)
        samples = benchmark.generate(run, trained)
        guarantee.check_sampling(run, trained)
        return Inputs(benchmark, run, trained, samples, {})

    def _passed(self, scorer: Scorer, flag: str, method: str) -> Scores | str:
        scores = self._inputs.call(scorer, "check")
        self._raise_if_flagged(flag, method)
        return scores

    def _raise_if_flagged(self, flag: str, method: str) -> None:
        if flag in self._run.flags:
            raise InterfaceError(method, f"would cost it its rank: {self._run.flags[flag]}.")

    def uploads_no_examples(self) -> None:
        learning.check_uploads(self._inputs.run)
        self._raise_if_flagged("uploads", "round")

    def follows_its_clients(self, method: str) -> None:
        dry_run = self._dry_run
        if found := learning.fault(dry_run.benchmark, self._run, dry_run.trained):
            raise InterfaceError(method, f"does not learn from its clients: {found}.")

    def does_not_copy(self) -> str:
        scores = self._passed(memorisation.score, "memorisation", self._dry_run.sampler)
        if not self._dry_run.tabular:
            self._passed(memorisation.check_disguises, "memorisation", self._dry_run.sampler)
        if isinstance(scores, str):
            return f"but {scores}"
        value = float(scores["memorisation"])
        doubt = ", which chance could explain" * bool(value >= memorisation.FLAG_FROM)
        return f"memorisation is {value:z.2f}{doubt}"

    def covered_by_epsilon(self) -> str:
        self._passed(membership.score, "epsilon", "round")
        privacy = self._run.guarantee()
        return f"its ε is {privacy['claim']}" if privacy else "it draws no noise, and claims no ε"

    def has_a_likelihood(self) -> str | None:
        self._passed(likelihood.check, "likelihood", "log_likelihood")
        trained = self._dry_run.trained
        if not hasattr(trained.any_model(0), "log_likelihood"):
            return "it has none"
        if self._dry_run.tabular:
            return None
        spec = DataSpec(likelihood.TINY, self._run.data.spec.classes, binary=True)
        rng = np.random.default_rng(0)
        try:
            total, fits = likelihood.summed(self._model_of(spec, rng), spec, rng)
        except error_format.PLUG_IN_ERRORS:
            return "but it takes no images of 2×4, so it was not summed over all of them"
        if not fits and self._run.data.spec.binary:
            raise InterfaceError("log_likelihood", f"is no likelihood: {total}.")
        return total if fits else f"but only as a density on grey images: {total}"

    def _model_of(self, spec: DataSpec, rng: np.random.Generator) -> Any:
        """A `Model` as it is built, or a protocol's after training on random images."""
        benchmark, run = self._dry_run.benchmark, self._run
        recipe = dataclasses.replace(benchmark.recipe(run.job), spec=spec)
        if run.job.generator.model:
            return recipe.trainer.factory.build().model
        protocol = recipe.build(run.job.generator.strategy)
        images = Examples.from_images(spec, rng.random((40, *likelihood.TINY)) < 0.3, np.zeros(40))
        population = run.population(STAGE, [images[:20], images[20:]])
        with progress.redirected(lambda message: None):
            state = Loop(run.runtime, recorded=False).rounds(STAGE, protocol, population)
        return TrainedGenerator(protocol, population, state).model(0)
