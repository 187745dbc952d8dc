"""The real architectures with random weights on a GPU, against the CPU and a batch of one. Nothing is downloaded."""

import pytest
import torch

from benchmarks.architectures import BUILDERS, bart_large
from benchmarks.gpu import agreement, built, runtime_for
from erc_models.config import FeatureShape
from erc_platform.extractors.inference.runtime import Runtime, best_precision
from erc_platform.recipe import load_recipe
from erc_platform.training.classifier import ClassifierTrainer, RidgeTrainer
from erc_platform.training.data import to_batch

pytestmark = pytest.mark.gpu
DEVICE = "cuda"


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_network_gives_the_cpus_results_at_any_batch_size(builder, tmp_path, gpu):
    case = built(builder, tmp_path)
    runtime, items = runtime_for(case, DEVICE), [case.item(seed) for seed in range(1 if builder is bart_large else 3)]
    if builder is bart_large:  # A random model's beams are near ties, which bf16 would break.
        runtime.precision = "fp32"
    if gpu and best_precision("cpu") == "fp32":  # The pretend card would emulate bf16, which takes many minutes.
        runtime.precision = "fp32"
    compute = case.load(runtime)
    if gpu:
        gpu.peak = gpu.allocated
    together, runtime.batch_size = compute(items), 1
    if gpu:  # A real card's peak has cuDNN's workspaces too, which shrink to fit.
        assert 0 < gpu.peak - gpu.allocated < (6 if builder is bart_large else 3) * case.settings.gpu_item_bytes
    for expected in (compute(items), case.load(Runtime())(items)):
        assert agreement(together, expected) >= (0.8 if builder is bart_large else 0.999)


@pytest.mark.parametrize("name", ["ssean", "m2er", "best", "text-cnn", "bclstm", "dialogue-rnn", "speech"])
def test_a_model_trains_as_it_does_on_the_cpu(name, manifest):
    sizes = {"text": (1, 1024), "audio": (1, 6373), "video": (8, 4096)} | (
        {"knowledge": (6, 1024)} if name == "ssean" else {}
    )
    torch.manual_seed(0)
    dialogues = [
        to_batch(
            d,
            {
                n: (torch.randn(len(d), *s).numpy(), torch.ones(len(d), s[0], dtype=bool).numpy())
                for n, s in sizes.items()
            },
            manifest.targets,
        )
        for d in manifest.dialogues
    ]
    inputs = {role: [FeatureShape(role, size, steps > 1)] for role, (steps, size) in sizes.items()}
    recipe = load_recipe(name, ["model.dropout=0"])
    kind = RidgeTrainer if name == "speech" else ClassifierTrainer
    on_cpu, on_gpu = (
        kind(recipe, inputs, manifest.targets, dialogues[:7], dialogues[7:], device) for device in ("cpu", DEVICE)
    )
    for _ in range(2):
        assert on_gpu.run_epoch()["loss"] == pytest.approx(on_cpu.run_epoch()["loss"], rel=0.02)
