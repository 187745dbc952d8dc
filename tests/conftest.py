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

for name in ("RAY_ADDRESS", "ERC_DATA", "ERC_STORE", "ERC_OUT", "ERC_MODELS"):
    os.environ.pop(name, None)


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
        options = {"args": ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu", "--disable-quic"]}
        yield playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0, **options)


@pytest.fixture(scope="session")
def elmo_files(pytestconfig):
    """AllenNLP's tiny ELMo with TensorFlow's outputs for it, from the wheel that ships them."""
    folder = pytestconfig.cache.mkdir("allennlp")
    prefix = "allennlp/tests/fixtures/elmo/"
    if not any(folder.glob("*.whl")):
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "allennlp==0.9.0"]
        if subprocess.run([*command, "--dest", folder], capture_output=True).returncode:
            unavailable("needs the allennlp 0.9.0 wheel, which pip could not download")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(prefix)])
    return folder / prefix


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
