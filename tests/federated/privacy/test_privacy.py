import math

import dp_accounting
import numpy as np
import pytest
from scipy import integrate, special, stats

from fedgenbench.federated.privacy.budget import Budget, Charge, epsilon_of, noise_scales, rho_of
from fedgenbench.federated.privacy.ledger import BudgetExceededError, Ledger
from fedgenbench.federated.privacy.noise import ReleaseNoise, SeededNoise

NOISES = [SeededNoise(0), ReleaseNoise(lambda key, draw: draw()), SeededNoise(bytes(32))]


def ledger(epsilon=1.0, noise=NOISES[0], **unit):
    return Ledger(Budget(epsilon, 1e-5, **unit), noise, clients=3)


def test_the_methods_check_values():
    assert (rho_of(1, 1e-5), rho_of(5, 1e-5)) == pytest.approx((0.0305566, 0.550973), rel=2e-6)
    assert noise_scales(rho_of(1, 1e-5), 150, 10, 0.9) == pytest.approx(
        (52.222, 0.049442), rel=2e-5
    )
    assert noise_scales(rho_of(1, 1e-5), 24, 10, 0.9)[0] == pytest.approx(20.889, rel=2e-5)


@pytest.mark.parametrize("epsilon", [0.01, 1, 100])
def test_an_independent_accountant_turns_rho_back_into_epsilon(epsilon):
    rho = rho_of(epsilon, 1e-5)
    accountant = dp_accounting.rdp.RdpAccountant(1 + np.geomspace(0.02, 1e4, 3000))
    accountant.compose(dp_accounting.GaussianDpEvent(1 / math.sqrt(2 * rho)))
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon, rel=1e-4)
    assert epsilon_of(rho, 1e-5) == pytest.approx(epsilon)


def test_it_cannot_overspend_and_lists_what_it_spent():
    account = ledger()
    sigma, eta = noise_scales(account.budget.rho, 3, 1, 0.9)
    step = account.gaussian("counts", sigma, uses=2)
    account.gaussian("counts", sigma), account.selection("choice", eta)
    with pytest.raises(BudgetExceededError):
        account.gaussian("one more", 1e4)
    draws = [step.add_noise(np.zeros(1), members)[0] for members in ([0, 1], [0], [2])]
    assert len(set(draws)) == 3
    with pytest.raises(BudgetExceededError):
        step.add_noise(np.zeros(1), [2, 0])
    with pytest.raises(TypeError):
        step.choose(np.zeros(2), 1, [1])
    spent = [
        (line["what"], line["uses"], line["rho"] / 0.0305566) for line in account.report()["spent"]
    ]
    assert spent == [("counts", 3, pytest.approx(0.9)), ("choice", 1, pytest.approx(0.1))]


def test_charges_and_the_method_together_spend_the_guarantee():
    account = ledger(rows_per_unit=3, spent_before=(Charge("schema", 0.004, 5e-6),))
    sigma = noise_scales(account.budget.rho, 1, 0, 1.0)[0]
    account.gaussian("counts", sigma)
    with pytest.raises(BudgetExceededError):
        account.selection("one more", 1e-3)
    accountant = dp_accounting.rdp.RdpAccountant(np.geomspace(2, 100, 300))
    for multiplier in 0.008**-0.5, sigma / 3:
        accountant.compose(dp_accounting.GaussianDpEvent(multiplier))
    assert accountant.get_epsilon(1e-5 - 5e-6) == pytest.approx(1, rel=1e-4)
    report = account.report()
    schema, counts = report["spent"]
    assert (schema["what"], schema["rho"], schema["delta"]) == ("schema", 0.004, 5e-6)
    assert (report["epsilon"], report["delta"]) == (1, 1e-5)
    assert report["rho"] == pytest.approx(0.004 + 9 / (2 * sigma**2)) == 0.004 + counts["rho"]


@pytest.mark.parametrize("charge", [(0.031, 0), (0.001, 1e-5), (-0.001, 0), (0.001, math.nan)])
def test_a_charge_must_leave_something(charge):
    with pytest.raises(ValueError, match="schema"):
        Budget(1, 1e-5, spent_before=(Charge("schema", *charge),))


def exact_delta(epsilon, sigma, sampling=1.0):
    """Of one noisy sum, by its definition: the mass by which one density exceeds e^ε the other."""
    x = np.linspace(-12 * sigma, 12 * sigma + 1, 200_001)
    without = stats.norm.pdf(x, 0, sigma)
    present = sampling * stats.norm.pdf(x, 1, sigma) + (1 - sampling) * without
    pairs = (present, without), (without, present)
    return max(integrate.trapezoid((p - math.exp(epsilon) * q).clip(0), x) for p, q in pairs)


@pytest.mark.parametrize("epsilon", [0.05, 1, 10])
def test_gaussian_steps_alone_spend_exactly_the_guarantee(epsilon):
    before = Charge("schema", rho_of(epsilon, 1e-5) / 10, 4e-6)
    account = ledger(epsilon, rows_per_unit=2, spent_before=(before,), gaussian_only=True)
    sigma = account.least_sigma(7, 1.0)
    account.gaussian("counts", sigma, 7)
    # Gaussian steps add up to one, in which a person's two rows count double.
    rho = before.rho + 7 * 2**2 / (2 * sigma**2)
    assert exact_delta(epsilon, (2 * rho) ** -0.5) == pytest.approx(1e-5 - 4e-6, rel=1e-4)
    assert account.report()["rho"] == pytest.approx(rho)
    with pytest.raises(BudgetExceededError):
        account.gaussian("one more", 100 * sigma)
    with pytest.raises(ValueError, match="gaussian_only"):
        ledger(gaussian_only=True).selection("choice", 0.01)


@pytest.mark.parametrize(("epsilon", "sampling"), [(0.3, 0.2), (8, 0.05)])
def test_a_sampled_step_gets_the_least_noise_that_its_densities_allow(epsilon, sampling):
    sigma = ledger(epsilon).least_sigma(1, sampling)
    assert (
        exact_delta(epsilon, sigma, sampling) <= 1e-5 < exact_delta(epsilon, 0.99 * sigma, sampling)
    )


def test_a_selection_is_not_priced_as_a_gaussian_step():
    gaussian, selecting = ledger(), ledger()
    gaussian.gaussian("counts", 10.0), selecting.selection("choice", 0.2)  # ρ = 0.005 for both.
    sigma = selecting.least_sigma(30, 0.1)
    assert sigma > 1.05 * gaussian.least_sigma(30, 0.1)
    step = dp_accounting.PoissonSampledDpEvent(0.1, dp_accounting.GaussianDpEvent(sigma))
    renyi = dp_accounting.rdp.RdpAccountant(range(2, 40)).compose(step, 30)
    assert 0.99 < renyi.compose(dp_accounting.GaussianDpEvent(10.0)).get_epsilon(1e-5) <= 1


def test_a_person_of_three_rows_needs_three_times_the_noise():
    sigmas = [ledger(rows_per_unit=rows).least_sigma(1, 1.0) for rows in (1, 3)]
    assert sigmas[1] / sigmas[0] == pytest.approx(3, rel=0.02)
    assert ledger(rows_per_unit=3).least_sigma(1, 0.01) == sigmas[1]  # No credit for sampling.


@pytest.mark.slow
def test_subsampled_steps_stay_within_the_budget_by_a_tighter_accountant():
    account = ledger(spent_before=(Charge("counts", 1 / (2 * 15**2), 5e-6),))
    sigma = account.least_sigma(uses=30, sampling=0.1)
    account.gaussian("gradients", sigma, 30, 0.1)
    with pytest.raises(BudgetExceededError):
        account.gaussian("gradients", sigma, 3, 0.1)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-4)
    sampled = dp_accounting.PoissonSampledDpEvent(0.1, dp_accounting.GaussianDpEvent(sigma))
    accountant.compose(dp_accounting.GaussianDpEvent(15.0)).compose(sampled, 30)
    assert 0.99 < accountant.get_epsilon(5e-6) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_draws_follow_the_mechanisms_that_are_charged(noise):
    account, count, scores = ledger(1e4, noise), 1500, np.array([0.0, 10, 20, 25])
    step = account.selection("choice", eta=0.4, uses=count)
    counts = np.bincount([step.choose(scores, 2.0, [0]) for _ in range(count)], minlength=4)
    # OpenDP's draws have no seed, so the thresholds leave chance no room.
    assert stats.chisquare(counts, count * special.softmax(0.4 * scores / 4)).pvalue > 1e-8
    assert account.rho_spent == pytest.approx(count * 0.4**2 / 8)
    noisy = account.gaussian("counts", 7.0).add_noise(np.full(5000, 100), [0])
    assert abs(noisy.mean() - 100) < 0.7 and noisy.std() == pytest.approx(7, rel=0.07)
