"""A run's model card, in the form that the Hugging Face hub shows."""

from __future__ import annotations

import pyarrow.parquet as pq

from erc_platform.recipe.files import as_yaml
from erc_platform.reports.formats import markdown_table, markdown_text
from erc_platform.reports.systems import System
from erc_platform.runs.metrics import scores_table
from erc_platform.runs.run import Run
from erc_platform.runs.unit_columns import NEW_SPEAKER


def as_model_card(run: Run) -> str:
    record, system = run.record, System(run.name, [run])
    header = as_yaml({"library_name": "erc-platform", "tags": ["emotion-recognition", "conversation"]})
    facts = [
        f"Labels: {', '.join(record['labels'])}.",
        f"Inputs: {', '.join(record['inputs'])}.",
        f"Models: {system.models()}.",
        f"Protocol: {system.protocol()}.",
        *(f"It needs the {p['type']} {p['kind']}: {p['remedy']}." for p in record.get("plugins", ())),
    ]
    features = record["features"].values()
    contents = ["It holds the trained weights, and the ids, labels and predictions of the dev and test rows."]
    if NEW_SPEAKER in pq.read_schema(run.folder / "utterances.parquet").names:
        contents.append("Speakers who are not in train have a number, which shows which of those rows are theirs.")
    contents += [f"It does not hold {thing}." for thing in record.get("withheld", ())]
    if any("finetuned" in model for feature in features for model in feature["models"].values()):
        contents.append(
            "Its fine-tuned encoder has learnt from the train text. The encoder's record has the name of its base "
            "model as it was given, and a short hash of each train and dev line, for the check against leaks."
        )
    if any(feature["kind"] == "compare" for feature in features):
        contents.append("Predicting with it runs openSMILE, which is licensed for non-commercial use only.")
    parts = [
        f"---\n{header}---",
        f"# {markdown_text(run.name)}",
        "A classifier of the emotion of each utterance in a conversation, trained with erc-platform.",
        "```sh\nerc predict THIS_FOLDER_OR_HUB_ID conversation.csv --out labels.csv\n```",
        "\n".join(f"- {markdown_text(fact)}" for fact in facts),
        "## Scores, in percent",
        markdown_table(scores_table("", run.metrics, run.targets, run.metric)),
        "The epoch was chosen on dev, so that score is optimistic.",
        "## What this folder holds",
        "\n".join(f"- {line}" for line in contents),
        "## Limits",
        "It predicts the labels that its corpus would give, which need not be what a person feels. Expect lower scores "
        "on other speakers, languages and settings. The licences of the corpus and of the pretrained models apply.",
    ]
    return "\n\n".join(parts) + "\n"
