import contextlib
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import tiny
from support import ROOT, unavailable

from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_meld
from erc_platform.features.store import Store
from erc_platform.io.records import write_whole
from erc_platform.recipe import load_recipe

for name in ("RAY_ADDRESS", "ERC_DATA", "ERC_STORE", "ERC_OUT", "ERC_MODELS"):
    os.environ.pop(name, None)


def pytest_addoption(parser):
    parser.addoption("--dialogues", type=int, help="how many of the sample's dialogues the headline tests take")
    parser.addoption("--turns", type=int, help="how many turns of each they take")


def pytest_configure(config):
    config.figures = []


def pytest_terminal_summary(terminalreporter, config):
    for line in config.figures:
        terminalreporter.write_line(line)


@pytest.fixture(autouse=True)
def gpu(request):
    """A test that is marked `gpu` runs on the real device if there is one, and otherwise on a pretend one."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    import pretend_cuda
    import torch

    with (
        contextlib.nullcontext() if torch.cuda.is_available() else pretend_cuda.pretending(pretend_cuda.Card()) as card
    ):
        yield card


@pytest.fixture(scope="session")
def shared():
    if not (ROOT.parent / "shared" / "data").is_dir():
        pytest.skip("needs MELD's files and RetinaFace's weights in ../shared")
    return ROOT.parent / "shared"


@pytest.fixture(scope="session")
def sample(shared):
    return shared / "data" / "meld-sample" / "MELD.Raw"


@pytest.fixture(scope="session")
def ffmpeg():
    if not shutil.which("ffmpeg"):
        unavailable("needs the ffmpeg command as an oracle")
    return lambda *args: (
        subprocess.run(["ffmpeg", "-v", "error", *map(str, args)], capture_output=True, check=True).stdout
    )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        unavailable("needs the chromium command to open the pages")
    with sync_playwright() as playwright:
        options = {
            "args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--disable-quic"]
        }
        yield playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0, **options)


@pytest.fixture(scope="session")
def from_wheel(pytestconfig, tmp_path_factory):
    """A folder of a package that no longer installs, unpacked from its wheel."""

    def unpacked(package, version, prefix):
        # Each test process unpacks its own copy. In a shared one, it would rewrite files that another is reading.
        cache, folder = pytestconfig.cache.mkdir(package), tmp_path_factory.mktemp(package)
        if not any(cache.glob("*.whl")):
            command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", folder]
            if subprocess.run([*command, f"{package}=={version}"], capture_output=True).returncode:
                unavailable(f"needs the {package} {version} wheel, which pip could not download")
            downloaded = next(folder.glob("*.whl"))
            write_whole(cache / downloaded.name, downloaded.read_bytes())
        with zipfile.ZipFile(next(cache.glob("*.whl"))) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(prefix)])
        return folder / prefix

    return unpacked


@pytest.fixture(scope="session")
def elmo_files(from_wheel):
    """AllenNLP's tiny ELMo with TensorFlow's outputs for it."""
    return from_wheel("allennlp", "0.9.0", "allennlp/tests/fixtures/elmo/")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny.write_models(folder)
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A MELD-shaped corpus with clips, of which train_1/1 is missing and train_2/0 is corrupt."""
    root = tmp_path_factory.mktemp("corpus")
    write_meld(root, tiny.dialogues({"train": [3, 5, 2, 1, 7], "dev": [4, 1, 2], "test": [3, 2]}), clip_seconds=0.5)
    (root / "train_splits" / "dia1_utt1.mp4").unlink()
    clip = root / "train_splits" / "dia2_utt0.mp4"
    clip.write_bytes(clip.read_bytes()[:3000])
    return root


@pytest.fixture(scope="session")
def manifest(corpus):
    return load_corpus(corpus).with_digests()


@pytest.fixture(scope="session")
def recipe_file(models, elmo_files):
    """A recipe with a feature of every kind, on tiny models."""
    return tiny.write_recipe(models, elmo_files)


@pytest.fixture(scope="session")
def filled_store(tmp_path_factory, recipe_file, manifest):
    """Every feature of the tiny recipe, computed in this process."""
    store = Store(str(tmp_path_factory.mktemp("store")))
    tiny.extract_here(tiny.recipe(recipe_file), manifest, store)
    return store


@pytest.fixture(scope="session")
def voices(tmp_path_factory):
    return tiny.write_voices(tmp_path_factory.mktemp("voices"))


@pytest.fixture(scope="session")
def on_voices(voices, tmp_path_factory):
    """A command's words for the recipe `speech` on a tiny encoder, the voices, and a store of their features."""
    folder = tmp_path_factory.mktemp("speech")
    settings = [f"features.speech.model={tiny.write_speech_encoder(folder / 'whisper')}", "compute.precision=fp32"]
    tiny.extract_here(load_recipe("speech", settings), load_corpus(voices).with_digests(), Store(str(folder)))
    return ["speech", *settings, "--data", voices, "--store", folder]


@pytest.fixture(scope="module", autouse=True)
def no_ray_left_running():
    """A command leaves its Ray to end with the process, and here the next file's tests would join it."""
    yield
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        sys.modules["ray"].shutdown()


@pytest.fixture(scope="module")
def cluster():
    import ray

    from erc_platform.distributed.connect import start_embedded

    start_embedded(num_cpus=2, num_gpus=0)
    yield
    ray.shutdown()


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "store"))
