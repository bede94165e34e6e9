import ast
import math
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fedgenbench as fgb
from fedgenbench.benchmarks import check, export
from tests.optional import import_torch

EXAMPLES = Path(__file__).parents[1] / "examples"
IMAGE_GENERATORS = [
    f"{EXAMPLES}/{name}"
    for name in (
        "conditional_vae.py:DenseVae",
        "gan.py:Gan",
        "diffusion.py:Diffusion",
        "tff_process.py:RowByRow",
    )
]
FIRST_EXAMPLES = (
    "conditional_vae.py",
    "gan.py",
    "diffusion.py",
    "marginal_tree.py",
    "tff_process.py",
)
TREE = f"{EXAMPLES}/marginal_tree.py:MarginalTree"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_is_short_and_uses_only_the_public_interface(path):
    source = path.read_text()
    nodes = list(ast.walk(ast.parse(source)))
    texts = [n for n in nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant)]
    code = [line for line in source.splitlines() if line.strip()[:1] not in ("", "#")]
    prose = [
        line for n in texts for line in source.splitlines()[n.lineno - 1 : n.end_lineno] if line
    ]
    assert len(code) - len(prose) <= (50 if path.name in FIRST_EXAMPLES else 130)
    imported = {getattr(n, "module", None) or n.names[0].name for n in nodes if hasattr(n, "names")}
    assert {name for name in imported if name.startswith("fedgenbench")} == {"fedgenbench"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "reference",
    [
        IMAGE_GENERATORS[0],
        TREE,
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in IMAGE_GENERATORS[1:]),
    ],
    ids=lambda name: name.split(":")[1],
)
def test_an_example_passes_every_trial(reference, capsys):
    assert check.main([reference]) == 0
    assert " but " not in capsys.readouterr().out.replace("nothing but", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("unet_diffusion.py:UnetDiffusion", marks=pytest.mark.exhaustive),
        pytest.param("personalised_vae.py:PersonalisedVae", marks=pytest.mark.exhaustive),
        pytest.param("tvae.py:Tvae", marks=pytest.mark.exhaustive),
        "torch_vae.py:TorchVae",
    ],
)
def test_a_longer_example_passes_every_check(name, capsys):
    if "torch" in name:
        import_torch()
    assert check.main([f"{EXAMPLES}/{name}", "--set=local_steps=15"]) == 0
    assert " but " not in capsys.readouterr().out.replace("nothing but", "")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_convolutional_gan_logs_its_terms_and_gains_variety(tmp_path):
    options = {"preset": "smoke", "settings": {"local_steps": 15}, "output_dir": tmp_path}
    (result,) = fgb.run("custom_images", f"{EXAMPLES}/conv_gan.py:ConvGan", **options)
    first, *_, last = (record for record in result.history() if "loss" in record)
    assert last["loss"] == pytest.approx(last["loss/critic"] + last["loss/generator"], rel=1e-4)
    assert result.error is None and first["loss/variety"] < last["loss/variety"] <= 0.1201


@pytest.mark.slow
def test_a_pytorch_model_runs_with_stages_and_comes_out_again(tmp_path):
    torch, generator = import_torch(), f"{EXAMPLES}/torch_vae.py:TorchVae"
    options = {"preset": "smoke", "settings": {"compression": "float16"}, "output_dir": tmp_path}
    (result,) = fgb.run("custom_images", generator, **options)
    model = fgb.load_model(result.folder, generator=generator)
    size = sum(parameter.numel() for parameter in model.parameters())
    assert result.communication["bytes_up"] == 2 * 3 * (2 * size + 4)
    assert 0 < result.history()[-1]["loss/kl"] < result.history()[-1]["loss"]
    assert not model.training and model.sample(torch.tensor([3])).shape == (1, 1, 8, 8)
    path = tmp_path / "weights.safetensors"
    assert export.main([str(result.folder), f"--generator={generator}", f"--output={path}"]) == 0
    stored = safetensors.numpy.load_file(path)
    assert (
        all(np.array_equal(stored.pop(k), v) for k, v in model.state_dict().items()) and not stored
    )


@pytest.mark.slow
@pytest.mark.exhaustive
def test_adapters_on_a_diffusers_base_pay_for_the_adapters(tmp_path):
    diffusers, _ = map(pytest.importorskip, ("diffusers", "peft"))
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    base = diffusers.UNet2DModel(4, block_out_channels=[32], layers_per_block=1, **blocks)
    for part in base, diffusers.DDPMScheduler():
        part.save_pretrained(tmp_path / "base")
    generator, settings = (
        f"{EXAMPLES}/lora_diffusion.py:LoraDiffusion",
        {"base": f"{tmp_path}/base"},
    )
    options = {"preset": "smoke", "settings": settings, "output_dir": tmp_path / "runs"}
    (result,) = fgb.run("custom_images", generator, **options)
    assert result.error is None and result.frozen_parameters == base.num_parameters()
    trained = result.parameters - result.frozen_parameters
    assert result.communication["bytes_down"] == 2 * 3 * 4 * trained  # Rounds, clients, bytes.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "unit", "step"),
    [
        ({}, None, None),
        ({"private": True}, "row", "clipped gradients"),
        ({"private": True, "unit": "client"}, "client", "clipped updates"),
    ],
)
def test_a_model_of_tables_says_whether_it_is_private(tmp_path, settings, unit, step):
    options = {"dataset": "synthfs", "preset": "smoke", "output_dir": tmp_path}
    (result,) = fgb.run(
        "flaim", f"{EXAMPLES}/tvae.py:Tvae", settings=settings | {"auc": False}, **options
    )
    assert result.error is None and result.metrics["nll"] > 0
    if unit:
        assert (result.privacy["unit"], result.privacy["spent"][0]["what"]) == (unit, step)
    else:
        assert result.privacy is None and "NOT PRIVATE" in " ".join(result.provenance["notes"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_tree_beats_independent_columns_and_spends_its_whole_budget(tmp_path, real_data):
    real_data("adult")
    settings = {"auc": False}
    tree, columns = fgb.run("flaim", [TREE, "independent"], settings=settings, output_dir=tmp_path)
    assert tree.metrics["workload_error"] < columns.metrics["workload_error"]
    assert sum(step["rho"] for step in tree.privacy["spent"]) == pytest.approx(tree.privacy["rho"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "dataset", "strategy", "phase", "metric", "least", "most"),
    [
        pytest.param(
            "fedssyn_dsprites",
            None,
            "fedprox",
            "generator",
            "mig",
            1e-4,
            1,
            marks=pytest.mark.exhaustive,
        ),
        ("clustered_fashion_mnist", "digits", "ifca", "user_cluster", "bce", 0.2, math.log(2)),
        pytest.param(
            "confedmade",
            "digits",
            "local",
            None,
            "average_nll",
            15,
            1.1 * 64 * math.log(2),
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_one_file_runs_on_the_other_benchmarks(
    tmp_path, benchmark, dataset, strategy, phase, metric, least, most
):
    options = {"dataset": dataset, "settings": {"strategy": strategy}, "output_dir": tmp_path}
    (result,) = fgb.run(benchmark, IMAGE_GENERATORS[0], preset="smoke", **options)
    assert least < result.metrics[metric] < most
    assert next(iter(result.communication["by_phase"]), None) == phase


@pytest.mark.slow
def test_a_benchmark_from_outside_with_its_metric(tmp_path):
    benchmark = f"{EXAMPLES}/own_benchmark.py:TURNED_DIGITS"
    options = {"preset": "smoke", "settings": {"turns": 2}, "output_dir": tmp_path}
    real, vae = fgb.run(benchmark, "real_data,fedavg_vae", **options)
    assert real.benchmark == "turned_digits" and "2 clients" in real.provenance["data_source"]
    assert real.metrics["ink_gap"] < 0.02 < vae.metrics["ink_gap"]
    with pytest.raises(fgb.InputError, match="--benchmark=FILE"):
        fgb.sample(vae.folder, 3)
    assert fgb.sample(vae.folder, 3, benchmark=benchmark)["images"].shape == (3, 8, 8)


def test_a_benchmark_subclass_from_outside_ranks_by_its_own_metrics(tmp_path):
    benchmark = f"{EXAMPLES}/denoising_benchmark.py:Denoising"
    pca, real = fgb.run(
        benchmark,
        "federated_pca,real_data",
        settings={"noise": 0.3, "code_size": 16},
        preset="smoke",
        output_dir=tmp_path,
    )
    assert pca.metrics["denoising_error"] < pca.metrics["noisy_error"] < 0.3**2
    assert "`encode`" in real.metric_notes["denoising_error"]
    assert real.metrics["ink_gap"] < 0.02 and (pca.folder / "samples.png").exists()
    assert pca.layout["columns"][0]["metric"] == "denoising_error"
    assert fgb.sample(pca.folder, 7, benchmark=benchmark)["images"].shape == (7, 8, 8)
