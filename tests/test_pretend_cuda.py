"""The pretend device catches the mistakes that a real one would."""

import pytest
import tiny
import torch
from pretend_cuda import Card, pretending

from erc_models import batch, layers
from erc_platform.errors import UserError
from erc_platform.extractors.inference import image_encoder, runtime
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.training.classifier import ClassifierTrainer

MISTAKES = {
    "a new tensor on the CPU": (batch.Batch, "pad", lambda self, rows: torch.zeros(*rows.shape) + rows, "same device"),
    "a batch that is not moved": (batch.Feature, "to", lambda self, device: self, "same device"),
    "lengths on the device": (
        layers,
        "pack_padded_sequence",
        lambda rows, lengths, **options: torch.nn.utils.rnn.pack_padded_sequence(rows, lengths.to("cuda"), **options),
        "should be a CPU tensor",
    ),
    "a network that is not moved": (runtime.Runtime, "place", lambda self, network: network.eval(), "same device"),
    "a result that is not fetched": (image_encoder, "to_numpy", lambda values: values.numpy(), "to numpy"),
}


@pytest.mark.parametrize(("owner", "name", "mistake", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_seeded_mistake_is_caught(owner, name, mistake, message, recipe_file, manifest, filled_store, monkeypatch):
    experiment = tiny.experiment(tiny.recipe(recipe_file, *tiny.M2ER), manifest, filled_store)

    def work():
        LoadedExtractor(experiment.specs["spectrogram"], "cuda")(manifest.dialogues[:1])
        ClassifierTrainer.of(experiment, "cuda").run_epoch()

    with pretending(Card()):
        work()
        monkeypatch.setattr(owner, name, mistake)
        # A network is tried as it loads, and a mistake there is a UserError.
        with pytest.raises((RuntimeError, TypeError, UserError), match=message):
            work()


def test_memory_is_counted_and_runs_out():
    with pretending(Card(total=1000)) as card:
        first = torch.ones(100, device="cuda")
        second = first.view(10, 10) + 1
        assert card.allocated == 800
        with pytest.raises(torch.OutOfMemoryError):
            first + 1
        del first, second
        assert (card.allocated, card.peak) == (0, 800)
