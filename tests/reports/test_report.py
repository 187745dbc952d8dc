import csv
import re
import shutil

import made_up
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import accuracy_score, f1_score
from support import erc, refusal

from erc_platform.io.records import write_record

NAME = "=cmd|<b>x</b> & 50%_[1]"


@pytest.fixture(scope="module")
def systems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("systems")
    return made_up.write_system(folder / "weak", 1), made_up.write_system(folder / "strong", 2)


@pytest.fixture(scope="module")
def study(systems):
    rows = [
        {"name": name, "runs": [f"{folder}/seed-{n}" for n in range(3)], "missing": None, "paper": None}
        for name, folder in ((NAME, "weak"), ("strong", "strong"))
    ]
    record = {"title": "<h2>Mine</h2>", "reference": "strong", "test_rows": None, "rows": rows}
    write_record(systems[0].parent / "study.json", 1, record)
    return systems[0].parent


def report(tmp_path, suffix, *args):
    result = erc("report", *args, "--out", tmp_path / f"report{suffix}")
    assert result.exit_code == 0, result.output
    return tmp_path / f"report{suffix}"


def predictions(folder, split="test"):
    tables = [pd.read_parquet(path) for path in sorted(folder.glob("seed-*/predictions.parquet"))]
    return [table[(table.split == split) & table.label.notna()] for table in tables]


@pytest.mark.parametrize("split", ["dev", "test"])
def test_metrics_equal_scikit_learns(systems, tmp_path, split):
    table = pd.read_csv(report(tmp_path, ".csv", *systems, "--split", split), index_col="system")
    found, seeds = table.loc["strong"], predictions(systems[1], split)
    expected = {
        f"{a}_f1": [f1_score(s.label, s.predicted, average=a) for s in seeds] for a in ("weighted", "macro", "micro")
    }
    expected["accuracy"] = [accuracy_score(s.label, s.predicted) for s in seeds]
    expected |= {f"f1[{c}]": [f1_score(s.label == c, s.predicted == c) for s in seeds] for c in made_up.LABELS}
    rows = pd.DataFrame(made_up.rows())
    before = rows.groupby(["dialogue_id", "speaker"]).label.shift()
    shifted = [s[(before.notna() & (before != rows.label))[s.index]] for s in seeds]
    expected["shift_weighted_f1"] = [f1_score(s.label, s.predicted, average="weighted") for s in shifted]
    for name, values in expected.items():
        spread = [100 * np.mean(values), 100 * np.std(values, ddof=1)]
        assert [found[name], found[f"{name}_sd"]] == pytest.approx(spread, abs=1e-4)

    votes = sum(s.filter(like="p_") for s in seeds).idxmax(axis=1).str[2:]
    assert found.ensemble_weighted_f1 == pytest.approx(100 * f1_score(seeds[0].label, votes, average="weighted"))
    assert found.gain == pytest.approx(found.weighted_f1 - table.weighted_f1["weak"], abs=1e-3) and found.p < 0.01
    assert found.weighted_f1_low < found.weighted_f1 < found.weighted_f1_high and found.reference == "weak"


@pytest.mark.parametrize("suffix", [".md", ".tex", ".csv", ".HTML"])
def test_each_format_names_the_models_the_protocol_and_the_coverage(systems, tmp_path, suffix):
    text, rows = report(tmp_path, suffix, systems[0]).read_text(), sum(r["split"] == "test" for r in made_up.rows())
    assert re.search(r'(seeds: |,")\d+ dialogues', text)
    assert all(part in text for part in ("some/encoder", "seeds 0, 1, 2; epoch chosen on dev", f"{rows - 1} of {rows}"))


def test_names_and_labels_stay_text_in_tables(study, tmp_path):
    html = MarkdownIt("js-default", {"html": True}).render(report(tmp_path, ".md", study).read_text())
    assert "<td>=cmd|&lt;b&gt;x&lt;/b&gt; &amp; 50%_[1]</td>" in html and "&gt;R&amp;D_50%&lt;/b&gt;|</th>" in html

    with report(tmp_path, ".csv", study).open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert f"'{NAME}" in cells and not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]

    latex = report(tmp_path, ".tex", study).read_text()
    assert r"=cmd\textbar{}\textless{}b\textgreater{}x\textless{}/b\textgreater{} \& 50\%\_{[}1] & 3 &" in latex


def test_systems_on_other_rows_are_shown_and_not_paired(systems, tmp_path):
    other = made_up.write_system(tmp_path / "weak", 1, seeds=1, dialogues=9)
    text = report(tmp_path, ".md", systems[0], other / "seed-0").read_text()
    assert "not comparable" in text and "Paired test" not in text and text.count("seed-0)") > 1


def test_it_shows_the_settings_that_differ_and_the_rows_of_each_class(systems, tmp_path):
    other = made_up.write_system(tmp_path / "other", 1, seeds=1, overrides=["train.focal_gamma=2", "compute.actors=3"])
    sections = dict(
        part.split("\n", 1) for part in report(tmp_path, ".md", systems[0], other).read_text().split("## ")[1:]
    )
    assert sections["Settings that differ"].split("\n")[3:5] == ["| train.focal_gamma | 0.0 | 2.0 |", ""]
    counts = predictions(other)[0].label.value_counts()[made_up.LABELS]
    assert f"| Rows in test | {' | '.join(map(str, counts))} |" in sections["F1 by class"]
    header = sections["Emotion shifts"].split("\n")[1].strip("|").split("|")
    assert len(set(header)) == len(header) == 7 and "Micro" not in "".join(sections.values())


def test_one_dialogue_gets_no_interval_and_no_test(tmp_path):
    folders = [made_up.write_system(tmp_path / f"skill{n}", n, seeds=1, dialogues=1) for n in (0, 9)]
    table = pd.read_csv(report(tmp_path, ".csv", *folders))
    assert not {"weighted_f1_low", "p"} & set(table) and table.weighted_f1[1] == 100
    assert "needs at least two dialogues, and the test split has one" in table.note[0]


def test_wrong_input_gets_one_line(systems, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "nowhere is not a folder" in refusal("report", "nowhere")
    assert "holds no finished run" in refusal("report", tmp_path)
    assert "ends in .html, .md, .tex or .csv" in refusal("report", systems[0], "--out", "table.xlsx")
    mixed = made_up.write_system(tmp_path / "mixed", 1, seeds=1, overrides=["train.epochs=1"])
    shutil.copytree(systems[0] / "seed-1", mixed / "seed-1")
    assert "differ in more than the seed" in refusal("report", mixed)
    (mixed / "seed-1" / "predictions.parquet").write_text("cut short")
    assert "damaged Parquet file" in refusal("report", mixed / "seed-1")
    assert list(tmp_path.iterdir()) == [mixed]


def test_the_page_works_offline_in_chromium(browser, study, systems, tmp_path):
    page, problems, requests = browser.new_page(), [], []
    page.on("pageerror", problems.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := report(tmp_path, ".html", study).as_uri())
    assert page.title() == page.inner_text("h1") == "<h2>Mine</h2>"
    assert page.locator("#dev-curve .scatterlayer .trace").count() == 6
    assert page.locator("#dev-curve .legendtext").all_text_contents() == [NAME, "strong"]

    seeds = predictions(systems[1])
    page.locator(".matrix").nth(1).locator("button").first.click()
    page.select_option("#seed", "2")
    wrong = seeds[2][(seeds[2].label == "calm") & (seeds[2].predicted == "=1+1")]
    assert page.inner_text("#count") == f"Errors: {len(wrong)}. Dialogues: {wrong.dialogue_id.nunique()}."

    page.select_option("#system", "0")
    while page.is_visible("#more"):
        page.click("#more")
    first, said = predictions(systems[0])[0], pd.DataFrame(made_up.rows()).text
    errors = said[first[first.label != first.predicted].index]
    assert page.locator(".match .text").all_text_contents() == errors.tolist() and set(errors) == set(made_up.TEXTS)
    page.fill("#words", "na")
    assert page.locator(".match").count() == (errors == "NA").sum()
    assert (problems, requests, page.locator("img, b, i").count()) == ([], [url], 0)
