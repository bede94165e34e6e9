"""The rules that keep a user's own data inside the budget that was asked for."""

from collections.abc import Sequence

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.privacy.guarantee import ONLY_WEIGHTS
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.errors import InputError


def check_request(jobs: Sequence[Job]) -> None:
    """One command has one unit, and no ranked row escapes its budget."""
    units = {job.privacy.unit: job.generator.name for job in jobs if job.privacy}
    if len(units) > 1:
        each = " and ".join(f"{name} each {unit}" for unit, name in units.items())
        raise InputError(f"One command has one unit of privacy, but {each}. Set privacy.unit.")
    if not jobs[0].own_data:
        return
    for job in jobs:
        if units and _has_budget(job) and not (job.privacy or job.generator.reference):
            raise InputError(
                f"{job.generator.name} cannot keep to privacy.epsilon, so its samples would give "
                "your data away. Leave it out, or run it in a command without a budget."
            )
        if job.privacy and (rule := job.settings.get("sampling.rule", "model")) != "model":
            raise InputError(
                f"sampling.rule={rule} reads your images without noise, which ε does not cover. "
                f"{job.generator.name} needs a `sample` of its own, and sampling.rule=model."
            )


def _has_budget(job: Job) -> bool:
    return "privacy.epsilon" in job.overridden


def why_no_samples(run: Run) -> str:
    """Why a scored run must write no synthetic data; empty if it may."""
    job, guarantee = run.job, run.guarantee()
    if not job.own_data or job.external:
        return ""
    if guarantee:
        uncovered = ONLY_WEIGHTS in guarantee["not_covered"]
        return "they follow the clients' own labels and sizes, which ε does not cover" * uncovered
    if job.generator.reference:
        return "it is a reference without privacy"
    refuted = job.privacy and (_has_budget(job) or "epsilon" in run.flags)
    return "it did not keep to the budget" if refuted else ""
