"""Cards that torch cannot use, shares of a card's memory, and doing without a compiler. The cards are pretend ones."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from pretend_cuda import Card, pretending
from support import erc
from torch.utils._python_dispatch import TorchDispatchMode

from erc_models.kernels import matmul
from erc_platform.errors import OutOfGpuMemory
from erc_platform.extractors.inference.hugging_face import load_network
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.features import extraction
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.hardware.gpu import CONTEXT_BYTES, UnusableGpu, claim_device, inspect_gpu, local_device, spare_bytes
from erc_platform.training.classifier import ClassifierTrainer


@pytest.fixture
def spec(recipe_file, manifest, filled_store):
    return lambda name: tiny.tasks(tiny.recipe(recipe_file), manifest, filled_store)[name].spec


def test_a_card_with_no_kernels_is_named_with_the_remedy_and_the_cpu_takes_over(recipe_file):
    with pretending(Card(name="Tesla V100", capability=(7, 0))):
        result = erc("doctor", recipe_file, "compute.gpus=null", *tiny.TEXT_ONLY)
    (message,) = result.stderr.splitlines()
    assert "the Tesla V100 is sm_70, and this build has kernels for sm_75" in message and "Use another card" in message
    assert result.exit_code == 0 and "This machine runs on CPU" in result.stdout


@pytest.mark.parametrize(("cuda", "remedy"), [("13.0", "Install driver 580 or later"), (None, "Install one for CUDA")])
def test_a_driver_or_a_build_that_does_not_fit_is_named_with_the_remedy(cuda, remedy, monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UnusableGpu, match=remedy):
        claim_device(0.25)
    for cards in (0, 1):
        monkeypatch.setattr(torch.cuda, "device_count", lambda cards=cards: cards)
        assert local_device() == "cpu" and caplog.text.count(remedy) == cards


def test_actors_that_share_a_card_cannot_together_take_more_than_it_has():
    with pretending(Card(total=16e9, capability=(7, 5))) as card:
        assert not inspect_gpu().bf16 and claim_device(0.25) == "cuda" and claim_device(0) == "cpu"
        assert 4 * (spare_bytes() + CONTEXT_BYTES) == pytest.approx(16e9)
        card.taken_by_others = 15e9
        assert spare_bytes() == 1e9


def test_a_batch_follows_the_memory_that_is_left_and_the_cache_is_released(spec, manifest):
    spectrogram, sizes = spec("spectrogram"), []
    with pretending(Card(total=80e9)) as card:
        compute = LoadedExtractor(spectrogram, "cuda")
        for items in (1000, 20.5, 0.5):
            card.taken_by_others = card.total - card.allocated - items * spectrogram.extractor.gpu_item_bytes
            compute(manifest.dialogues[:1])
            sizes.append(compute.runtime.batch_size)
    assert sizes == [256, 20, 1] and card.releases == 2 + len(sizes)


def test_a_load_that_runs_out_of_memory_is_tried_again(spec, manifest, monkeypatch):
    text, waits = spec("text"), []
    with pretending(Card()) as card:
        card.taken_by_others = card.total - 30_000  # Room for some of its layers.
        monkeypatch.setattr(extraction.time, "sleep", lambda seconds: waits.append((seconds, card.allocated)))
        with pytest.raises(OutOfGpuMemory, match=r"features\.text: its models do not fit"):
            LoadedExtractor(text, "cuda")
        assert waits == [(0, 0), (2, 0), (10, 0)] and card.peak > 0
        monkeypatch.setattr(extraction.time, "sleep", lambda seconds: seconds and setattr(card, "taken_by_others", 0))
        assert {row.status for row in LoadedExtractor(text, "cuda")(manifest.dialogues[:1])[0]} == {"ok"}


class OuterProducts(TorchDispatchMode):
    """Counts the calls that torch's own rule would send to Triton on a GPU, gradients' too."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        from torch._native.ops.bmm_outer_product.triton_impl import _is_outer_product

        self.count += func is torch.ops.aten.bmm.default and _is_outer_product(*args)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("turns", [1, 9])
@pytest.mark.parametrize("kind", ["ssean", "m2er", "ensemble", "text_cnn", "bclstm", "dialogue_rnn"])
def test_no_model_makes_a_call_that_needs_a_compiler(kind, turns, recipe_file, manifest, store):
    settings = [f"model.kind={kind}", "inputs={text: [tokens], audio: [spectrogram], video: [], knowledge: []}"]
    settings += ["inputs.knowledge=knowledge"] * (kind == "ssean")
    short = replace(manifest, dialogues=tuple(dialogue[:turns] for dialogue in manifest.dialogues))
    fit = ClassifierTrainer.of(tiny.experiment(tiny.recipe(recipe_file, *settings), short, store))
    with OuterProducts() as calls:
        fit.run_epoch()
        assert calls.count == 0
        torch.einsum("nd,nkd->nk", torch.ones(2, 3), torch.ones(2, 4, 3, requires_grad=True)).sum().backward()
        assert calls.count == 1


@pytest.mark.parametrize("shape", [(1, 3, 4), (3, 1, 4), (3, 4, 1), (2, 3, 4)])
def test_the_product_is_torchs(shape):
    a, b = torch.randn(2, 5, *shape[:2]), torch.randn(5, *shape[1:])
    torch.testing.assert_close(matmul(a, b), a @ b)


def test_on_a_gpu_pretrained_networks_compile_nothing_and_download_no_kernels(models):
    from transformers import AutoModel

    python_native = pytest.importorskip("torch.backends.python_native", reason="this torch has no Triton kernels")
    python_native.triton.enabled = True
    torch.backends.cuda.enable_cudnn_sdp(True)
    with pretending(Card()):
        network = Runtime(device="cuda").place(load_network(AutoModel, models / "roberta"))
    assert not python_native.triton.enabled and not network.use_kernels
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("groups", "layout"), [(8, torch.contiguous_format), (1, torch.channels_last)])
def test_on_a_gpu_only_a_network_with_depthwise_convolutions_keeps_its_channels_first(groups, layout):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Conv2d(8, 8, 3, groups=groups))
    pictures, seen = [np.full((9, 9, 3), 7, np.uint8)] * 2, []
    expected = network(Runtime().pixels(pictures, [0] * 3, [9] * 3))
    with pretending(Card()):
        runtime = Runtime(device="cuda")
        for layer in runtime.place(network):
            layer.register_forward_hook(lambda layer, inputs, _: seen.extend([layer.weight, inputs[0]]))
        torch.testing.assert_close(network(runtime.pixels(pictures, [0] * 3, [9] * 3)).cpu(), expected)
        assert [tensor.is_contiguous(memory_format=layout) for tensor in seen] == [True] * 4
