import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.suite.fedssyn import benchmark as fedssyn
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import labelled_images
from fedgenbench.data.examples import concatenate

DIGITS = labelled_images.load("digits", None).train


@pytest.mark.parametrize("on_server", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_each_sample_is_dealt_once_and_pays_for_each_way(runtime, tmp_path, shuffle, on_server):
    spec, settings = registry.find_benchmark("fedssyn_dsprites"), [{"shuffle": shuffle}]
    (job,) = planning.plan(spec, ["real_data"], "smoke", [0], settings, None, tmp_path)
    samples = [DIGITS[DIGITS.labels == label][:count] for label, count in enumerate((20, 0, 11))]
    dealt = fedssyn.deal(run := Run(job, tmp_path, runtime), samples, on_server)

    def contents(parts):
        whole = concatenate(parts)
        return sorted(zip(map(bytes, whole.packed), whole.labels, strict=True))

    assert contents(dealt) == contents(samples)
    assert list(map(len, dealt)) == ([11, 10, 10] if shuffle else [20, 0, 11])
    assert len(np.unique(dealt[0].labels)) == 1 + shuffle
    up, down = (sum(line[way] for line in run.history) for way in ("bytes_up", "bytes_down"))
    images, keys, is_dealt = 31 * 65, 3 * 4, shuffle or on_server
    assert (up, down) == (is_dealt * (keys + images * (not on_server)), is_dealt * images)


@pytest.mark.slow
def test_the_server_deals_what_it_draws_and_rows_without_a_generator_only_classify(tmp_path):
    rows = ["class_means", "no_synthetic"]
    means, none = fgb.run("fedssyn_images", rows, preset="smoke", output_dir=tmp_path)
    assert (means.error, none.error, means.flags) == (None, None, [])
    sharing = means.communication["by_phase"]["sharing"]
    assert (sharing["bytes_up"], sharing["bytes_down"]) == (10 * 4, 60 * 785)
    assert none.communication["by_phase"].keys() == {"downstream"}
    assert "no generator" in none.metric_notes["frechet_distance"]
    assert means.layout["columns"][0]["metric"] == "accuracy" and none.metrics["accuracy"] > 0
    assert (tmp_path / "fedssyn_images/comparison-smoke.png").exists()
    with pytest.raises(fgb.InputError, match="no generator"):
        fgb.sample(none.folder, 1)
