"""The speech encoders against Transformers' own forward pass, one sound at a time."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from running import cosine, load, values

from erc_platform.errors import UserError, loading
from erc_platform.extractors import Speech
from erc_platform.extractors.base import Turn
from erc_platform.io.media import Segment, read_audio
from erc_platform.pretrained import locate

SECONDS = [0.31, 1.0, 0.52, 0.33, 0.995]
STABLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}
FAMILIES = {
    "whisper": ("Whisper", "ForConditionalGeneration", {}),
    "whisper classifier": ("Whisper", "ForAudioClassification", {}),
    "wav2vec2 base": ("Wav2Vec2", "ForCTC", {}),
    "wav2vec2 large": ("Wav2Vec2", "Model", STABLE),
    "hubert": ("Hubert", "Model", {}),
    "hubert with batch norm": ("Hubert", "Model", {"conv_pos_batch_norm": True}),
    "wavlm base": ("WavLM", "Model", {}),
    "wavlm large": ("WavLM", "Model", STABLE),
}


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    return [
        Turn(audio=Segment(str(tiny.write_tone(folder / f"{n}.wav", 300 * n + 200, s)), ""))
        for n, s in enumerate(SECONDS)
    ]


def plain_statistics(folder, turn):
    """[layers, 2, width]"""
    network, sound = transformers.AutoModel.from_pretrained(folder).eval(), read_audio(turn.audio, 30)
    prepare = transformers.AutoFeatureExtractor.from_pretrained(folder)
    (inputs,) = prepare(sound, sampling_rate=16_000, padding="longest", return_tensors="pt").values()
    if network.config.model_type == "whisper":  # Told that its 30 s are this long. It takes an even number of frames.
        network, frames = network.encoder, (inputs.shape[2] + 1) // 2
        network.config.max_source_positions = frames
        network.embed_positions = torch.nn.Embedding.from_pretrained(network.embed_positions.weight[:frames])
        if inputs.shape[2] % 2:
            inputs = torch.nn.functional.pad(inputs, (0, 1))
            network.conv1.register_forward_hook(lambda _, __, output: output[..., :-1])
    with torch.no_grad():
        output = network(inputs, output_hidden_states=True)
    states = torch.cat([*output.hidden_states[:-1], output.last_hidden_state])
    return torch.stack([states.mean(dim=1), states.std(dim=1, correction=0)], dim=1).numpy()


@pytest.mark.parametrize("name", FAMILIES)
def test_a_padded_batch_gives_each_sounds_own_statistics_of_the_chosen_layers(name, turns, tmp_path, monkeypatch):
    family, head, settings = FAMILIES[name]
    folder = tiny.write_speech_encoder(tmp_path, family, head, **settings)
    monkeypatch.setattr("erc_platform.extractors.audio.speech.PADDING", {"cpu": 1})
    expected = np.stack([plain_statistics(folder, turn) for turn in turns])
    for layers, places in ((None, [0, 1, 2]), ([-1, 0], [0, 2]), (1, [1]), (0, [0])):
        found = values(Speech(model=str(folder), layers=layers), turns)
        np.testing.assert_allclose(found, expected[:, places].reshape(len(turns), -1), rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("family", ["Whisper", "Wav2Vec2"])
def test_a_click_is_read_silence_is_absent_and_long_sound_is_read_in_windows(family, tmp_path):
    model = str(tiny.write_speech_encoder(tmp_path, family))
    click, silence, long = (
        str(tiny.write_tone(tmp_path / f"{n}.wav", *tone)) for n, tone in enumerate([(400, 0.002), (0, 0.5), (400, 3)])
    )
    heard, silent = load(Speech(model=model))([[Turn(audio=Segment(f, "")) for f in (click, silence)]])
    assert np.isfinite(heard.columns["values"]).all() and (silent.status, silent.reason) == ("absent", "silence")
    (row,) = load(Speech(model=model, max_seconds=1, max_windows=2))([[Turn(audio=Segment(long, ""))]])
    parts = values(Speech(model=model), [Turn(audio=Segment(long, "", n, n + 1)) for n in (0, 1)])
    np.testing.assert_allclose(row.columns["values"], np.mean(parts, axis=0), atol=1e-4)
    assert row.reason == "cut at 2 s"


@pytest.mark.parametrize(
    ("model", "layers", "cause"),
    [("roberta", None, "a roberta model, not Whisper"), ("whisper", 3, "layers are 0 to 2")],
)
def test_a_wrong_model_or_layer_is_named(models, model, layers, cause):
    with pytest.raises(UserError, match=cause), loading("speech", "speech", [model]):
        load(Speech(model=str(models / model), layers=layers))


@pytest.mark.download
def test_whisper_on_real_speech_equals_transformers_and_keeps_every_layer_in_bf16(shared):
    folder = locate({"model": "openai/whisper-base"})["model"].path
    turn = Turn(audio=Segment(str(shared / "data" / "emodb" / "wav" / "03a01Fa.flac"), ""))
    expected = plain_statistics(folder, turn)
    exact, halved = (values(Speech(model=str(folder)), [turn], precision=p)[0] for p in ("fp32", "bf16"))
    np.testing.assert_allclose(exact, expected.ravel(), rtol=1e-3, atol=1e-3)
    assert min(map(cosine, halved.reshape(14, -1), expected.reshape(14, -1))) > 0.999
