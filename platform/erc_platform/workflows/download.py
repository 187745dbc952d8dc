"""`erc download`: a corpus's files from its makers' repository, by commit and checksum."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from erc_platform import progress
from erc_platform.errors import UserError, disk_is_full
from erc_platform.io.digests import file_digests
from erc_platform.io.outputs import Output
from erc_platform.pretrained.downloads import download_url
from erc_platform.results import Block, Result
from erc_platform.workflows.checks import check_folder

HOST = "https://raw.githubusercontent.com"
"""ERC_CORPUS_MIRROR names another that has the same paths."""
COMMIT = "declare-lab/MELD/2d2011b409d3ca2d7e94460cd007d434b1d0a102"


@dataclass(frozen=True)
class Source:
    folder: str
    checksums: Mapping[str, str]
    """By file, its SHA-256."""
    credit: str


SOURCES = {
    "meld-text": Source(
        "data/MELD",
        {
            "train_sent_emo.csv": "d2fa2d6529cf03cac2989efec05c9b27d8fd2f4c8fc5974c7ae88aa537fa02db",
            "dev_sent_emo.csv": "2e89c6f8aa182d6f62f8c6331aece905ac7273ca4999660bfb5213e1d0370c1c",
            "test_sent_emo.csv": "8d37103938f7067600839fe29d5a114a6cd1bcdafb75bec101e06464c5006888",
        },
        "MELD is the work of Poria et al. (2019). Their repository, declare-lab/MELD, is under the GPL-3.0.",
    ),
    "emorynlp": Source(
        "data/emorynlp",
        {
            "emorynlp_train_final.csv": "462c66c333783adb801836d12d1424f48489bef4fb8ddfec7fbb2f08ce8211d5",
            "emorynlp_dev_final.csv": "20edc9d5917fe705b17b849f7f288e495d4132a60353a6247c3800445bdf8734",
            "emorynlp_test_final.csv": "dbc4b5638acd12c92a5f48def829e04f1c765cddffb4eedbe34216312e0d2d78",
        },
        "EmoryNLP is the work of Zahiri and Choi (2018). These are the files of declare-lab/MELD.",
    ),
}


@dataclass(frozen=True)
class DownloadResult(Result):
    """The `output` folder, which any call takes as its corpus, and whom to `credit` for it."""

    output: Output
    credit: str

    def blocks(self) -> Iterable[Block]:
        yield self.credit
        yield f"Its files are in {self.output}. For a first score: erc train m2er-text-small --data {self.output}"


def download(corpus: str, out: Output) -> DownloadResult:
    """Files that are there already are checked and kept. Another file of the same name is never replaced."""
    if not (source := SOURCES.get(corpus.lower())):
        raise UserError(f"There is no download for {corpus!r}. Choose from: {', '.join(SOURCES)}.")
    check_folder(out, "--out")
    files = {out.fetch().path / name: checksum for name, checksum in source.checksums.items()}
    present = file_digests(filter(Path.is_file, files))
    if other := [file for file, checksum in files.items() if file.exists() and present.get(file) != checksum]:
        raise UserError(f"{out / other[0].name} is not the published file, and is kept. Choose another --out.")
    for file in (file for file in files if file not in present):
        url = "/".join([os.environ.get("ERC_CORPUS_MIRROR", HOST).rstrip("/"), COMMIT, source.folder, file.name])
        progress.note(f"Downloading {url}")
        try:
            download_url(url, files[file], file)
        except (OSError, ValueError, HTTPException) as error:
            if disk_is_full(error):
                raise
            raise UserError(f"{url} cannot be fetched: {error}. Rerun, or put that file in {out} yourself.") from error
    out.publish()
    return DownloadResult(out, source.credit)
