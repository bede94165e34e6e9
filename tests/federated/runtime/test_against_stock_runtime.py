import numpy as np
import pytest

from fedgenbench.benchmarks.core import npz
from scripts.timing import stock
from tests.federated import oracle_cases

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def expected(tmp_path_factory, pytestconfig):
    prefix = stock.isolation()
    if prefix is None:
        pytest.skip(
            "the stock runtime needs a private network namespace, which is not allowed here"
        )
    folder = tmp_path_factory.mktemp("oracle")
    results, log_path = folder / "results.npz", folder / "log"
    with log_path.open("w") as log:
        options = {"stdout": log, "stderr": log, "cwd": pytestconfig.rootpath}
        with stock.process(
            prefix, "tests.federated.oracle_cases", str(results), **options
        ) as child:
            child.wait(timeout=400)
    assert results.exists(), log_path.read_text()[-4000:]
    return npz.load(results)


@pytest.mark.parametrize("name", oracle_cases.CASES)
def test_gives_the_stock_runtimes_results(name, expected, runtime):
    ours = oracle_cases.leaves(oracle_cases.CASES[name](runtime))
    assert len(ours) == len(expected[name]) > 0
    for got, want in zip(ours, expected[name], strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-6)
