"""The arguments of the commands that take a user's own recordings."""

from typing import Annotated

import typer

import erc_platform as erc
from erc_platform.cli.options import (
    DEFAULT_STORE,
    AllowChanged,
    Average,
    Columns,
    Encoding,
    Gallery,
    Language,
    MixChannels,
    Plugins,
    RunName,
    Speakers,
    StoreUri,
    Vectors,
    Voices,
    Whisper,
    headers,
    vector_files,
    voice_files,
)


def transcribe(
    recordings: Annotated[list[str], typer.Argument(metavar="RECORDING...", help="Files or folders; paths or URIs.")],
    out: Annotated[
        list[str] | None, typer.Option(help="A file that ends in .csv, .xlsx, .vtt, .srt or .rttm; may repeat.")
    ] = None,
    language: Language = None,
    speakers: Speakers = None,
    voice: Voices = None,
    mix_channels: MixChannels = False,
    whisper: Whisper = None,
    store: StoreUri = DEFAULT_STORE,
) -> None:
    """Find the turns, speakers and words in recordings.

    Add a label column to its table, and it is a corpus. Rerunning resumes.
    """
    from erc_platform import console
    from erc_platform.workflows.batches import require_none

    result = erc.transcribe(
        recordings,
        out or (),
        language=language,
        speakers=speakers,
        voices=voice_files(voice),
        mix_channels=mix_channels,
        whisper=whisper,
        store=store,
    )
    console.show(result)
    require_none(result.failures)


def predict(
    run: RunName,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Recordings, transcripts, tables, manifests or folders.")
    ],
    out: Annotated[
        list[str] | None,
        typer.Option(help="A file that ends in .csv, .xlsx, .json, .parquet, .vtt or .html; may repeat."),
    ] = None,
    summary: Annotated[str | None, typer.Option(help="A table with a row for each speaker.")] = None,
    subtitles: Annotated[str | None, typer.Option(help="The transcript. [default: beside the recording]")] = None,
    corpus: Annotated[str | None, typer.Option(help="The reader, if INPUT is a whole corpus.")] = None,
    column: Columns = None,
    encoding: Encoding = None,
    gallery: Gallery = None,
    vectors: Vectors = None,
    average: Average = False,
    language: Language = None,
    speakers: Speakers = None,
    voice: Voices = None,
    mix_channels: MixChannels = False,
    whisper: Whisper = None,
    store: StoreUri = DEFAULT_STORE,
    plugin: Plugins = None,
    allow_changed_plugins: AllowChanged = False,
) -> None:
    """Label conversations with a trained run.

    A recording with no transcript is transcribed first, into the store.
    """
    from erc_platform import console
    from erc_platform.features.store import Store
    from erc_platform.io.locations import listing, located
    from erc_platform.io.outputs import Output
    from erc_platform.predict.inputs import Reading
    from erc_platform.predict.labelling import Labelling
    from erc_platform.transcription.transcriber import Settings
    from erc_platform.workflows.batches import require_none
    from erc_platform.workflows.predict import predict

    listing.cache_clear()
    result = predict(
        Labelling(run, average, allow_changed_plugins, gallery, vector_files(vectors)),
        [located(each).expanduser() for each in inputs],
        [Output.at(each) for each in out or ()],
        Output.at(summary) if summary else None,
        Reading(located(subtitles) if subtitles else None, corpus, headers(column), encoding),
        Settings.of(whisper, language, speakers, voice_files(voice), mix_channels),
        Store(store),
    )
    console.show(result)
    require_none(result.failures)


def serve(
    run: RunName,
    host: Annotated[str, typer.Option(help="Any address but loopback needs ERC_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N")] = 8000,
    replicas: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="[default: 2, or on a cluster as many as the load needs]")
    ] = None,
    max_megabytes: Annotated[int, typer.Option(min=1, metavar="N", help="Of an upload.")] = 200,
    max_minutes: Annotated[int, typer.Option(min=1, metavar="N", help="Of a recording.")] = 120,
    max_queue: Annotated[int, typer.Option(min=1, metavar="N", help="Text requests that may wait.")] = 256,
    average: Average = False,
    whisper: Whisper = None,
    plugin: Plugins = None,
    allow_changed_plugins: AllowChanged = False,
) -> None:
    """Label conversations over HTTP, on Ray Serve.

    Its first page takes a recording and shows the timeline, and /docs describes the API.
    """
    from erc_platform.predict.labelling import Labelling
    from erc_platform.serving.schema import Limits
    from erc_platform.workflows.serve import serve

    labelling = Labelling(run, average, allow_changed_plugins)
    serve(labelling, whisper, host, port, replicas, Limits(max_megabytes, max_minutes, max_queue))
