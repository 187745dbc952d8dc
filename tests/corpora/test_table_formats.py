"""Encodings, quoting, workbooks and JSON Lines."""

import csv
import datetime
import itertools
import json
import re

import openpyxl
import pyarrow as pa
import pytest
from support import erc, refusal

from erc_platform.corpora import load_corpus
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.reports.table_files import table_bytes
from erc_platform.workflows.batches import names_of, path_from

HEADER = "dialogue_id,text\n"
WESTERN = ["café", "« À bientôt… »", "Grüße, „weiß“", "¿Qué?", "It’s “fine” – 5 €", "hääyö", "não, ação", "Þýðing"]
OTHERS = {
    "cp1251": "Привет, как дела",
    "gbk": "你好吗",
    "shift_jis": "こんにちは",
    "cp1253": "Καλημέρα",
    "utf-16-le": "Да",
}


def texts(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [u.text for u in load_corpus(path, "csv", **options)]


def table(*lines):
    return HEADER + "".join(f'a,"{line}"\n' for line in lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line", WESTERN)
def test_the_usual_encodings_need_no_option(tmp_path, line, encoding):
    assert texts(tmp_path / "t.csv", table(line).encode(encoding)) == [line]


@pytest.mark.parametrize("line", WESTERN)
def test_one_stray_byte_garbles_no_other_row(tmp_path, line):
    with pytest.raises(UserError, match=r"line 203 is the first that is not UTF-8.*--encoding"):
        texts(tmp_path / "t.csv", table(line, *["plain"] * 200).encode() + b"a,It\x92s\n")


@pytest.mark.parametrize(("encoding", "line"), OTHERS.items())
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding, line):
    (path := tmp_path / "t.csv").write_bytes(table(*["plain"] * 200, line).encode(encoding))
    command = ["prepare", "csv", path, "--out", tmp_path / "m.parquet"]
    assert "--encoding" in refusal(*command) and "is unknown" in refusal(*command, "--encoding", "klingon")
    assert "is not ascii" in refusal(*command, "--encoding", "ascii")
    assert erc(*command, "--encoding", encoding.upper()).exit_code == 0
    assert list(load_corpus(tmp_path / "m.parquet"))[-1].text == line


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"Sit down.', "Now", 'or else."', "Fine"], None),
        (['"Go" he said', '"Never."'], None),
        (['A 6" nail', '"Ouch."'], None),
        (['"Never closed', "Fine"], None),
        (['"She said ""no"""', '"two\nlines"', '"a\tb|c"'], ['She said "no"', "two\nlines", "a\tb|c"]),
        (['"one"', '"two"'], ["one", "two"]),
    ],
)
def test_quotation_marks_are_speech_unless_the_table_is_quoted(tmp_path, delimiter, cells, expected):
    for row in ("a{0}{1}{0}joy\n", "joy{0}a{0}{1}\n"):
        header = row.replace("a{", "dialogue_id{").replace("joy", "label").format(delimiter, "text")
        assert texts(tmp_path / "t.tsv", header + "".join(row.format(delimiter, c) for c in cells)) == (
            expected or cells
        )


def test_rows_may_lack_or_add_empty_cells_but_one_odd_row_is_refused(tmp_path):
    path, header = tmp_path / "t.csv", "dialogue_id,text,speaker,label\n"
    for rows in ("a,x,A\na,y,B,joy\na,z", "a,x,A,,\na,y,B,joy,\na,z,,,\n", f"a,x,A,\n{header}a,y,B,\na,z,A\n"):
        assert texts(path, header + rows) == list("xyz")
    for rows, line in (("a,x,A,joy\na,y,B,joy\na,z", 4), ("a,x,A,joy\na,Well, no,B,\na,z,A,joy\n", 3)):
        with pytest.raises(UserError, match=f"line {line}: . cells under a header of 4"):
            texts(path, header + rows)


CLEAN = "dialogue_id,speaker,text,label,start,end\n1,Ann,007,1,1.5,83.25\n1,Ben,é🙂,,90,91\n2,Ann,NA,2,0,1\n"


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN, encoding="utf-8")
    return load_corpus(tmp_path / "clean.csv", "csv").dialogues


def test_a_workbook_reads_like_its_csv(tmp_path, clean):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("Talks")
    rows = [
        [1, "Ann", "007", 1.0, 1.5, datetime.time(0, 1, 23, 250_000)],
        [None, "Ben", "é🙂", None, datetime.timedelta(0, 90), 91],
    ]
    for row in [["My talks"], [], CLEAN.partition("\n")[0].title().split(","), *rows, [], [2, "Ann", "NA", 2, 0, 1]]:
        sheet.append([None, *row])
    sheet.merge_cells("B4:B5")
    book.save(path := tmp_path / "talks.XLSX")
    assert load_corpus(path, "csv").dialogues == clean
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match="the sheets 'Talks' and 'Talks Copy' both hold a table"):
        load_corpus(path, "csv")


def saved_again(path, suffix):
    """Saves a table's cells as a spreadsheet does, with any apostrophes as part of their text."""
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file))
        assert not any(cell.lstrip(" ").startswith(tuple("=+-@\t\r")) for row in rows for cell in row)
    else:
        sheet = openpyxl.load_workbook(path).active
        assert {cell.data_type for row in sheet for cell in row} == {"s"}
        rows = list(sheet.values)
    copy = path.with_name(f"again{suffix}")
    if suffix == ".csv":
        with copy.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=";").writerows(rows)
        return copy
    book = openpyxl.Workbook()
    for line, row in enumerate(rows, start=1):
        for column, text in enumerate(row, start=1):
            book.active.cell(line, column, text).data_type = "s"
    book.save(copy)
    return copy


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_written_table_holds_no_formula_and_reads_back_even_after_it_is_saved_again(tmp_path, suffix):
    starts = (itertools.product("'=+-@ \t;\"", repeat=length) for length in (1, 2, 3))
    lines = ["'", "''", "-", *("".join(start) + "a" for start in itertools.chain(*starts))]
    written = pa.table({"dialogue_id": ["@talk"] * len(lines), "text": lines})
    (path := tmp_path / f"t{suffix}").write_bytes(table_bytes({"Turns": written}, suffix))
    for file in (path, saved_again(path, ".csv"), saved_again(path, ".xlsx")):
        assert [(u.dialogue_id, u.text) for u in load_corpus(file, "csv")] == [("@talk", t.strip()) for t in lines]


def test_a_formula_after_another_delimiter_stays_inside_quotation_marks():
    content = table_bytes({"Turns": pa.table({"text": ["a;=1+1", "a\t=1+1", "a"]})}, ".csv")
    assert content.decode("utf-8-sig").splitlines() == ["text", '"a;=1+1"', '"a\t=1+1"', "a"]


def test_the_files_speakers_and_labels_of_a_written_table_read_back(tmp_path):
    files = [tmp_path / f"{stem}.wav" for stem in ("+4412", "'-a", "'em", " b", "1", "1.0")]
    out, labels = Output(tmp_path / "t.csv"), ["-1", "+1"] * 3
    columns = {"dialogue_id": list(names_of(files).values()), "audio": [path_from(out, str(file)) for file in files]}
    out.path.write_bytes(table_bytes({"Turns": pa.table(columns | {"speaker": ["@bob"] * 6, "label": labels})}, ".csv"))
    rows = [(u.audio_path, u.speaker, u.label) for u in load_corpus(out.path, "csv")]
    assert rows == [(str(file), "@bob", label) for file, label in zip(files, labels, strict=True)]


def test_json_lines_read_like_their_csv(tmp_path, clean):
    records = [
        {"dialogue_id": 1, "speaker": "Ann", "text": "007", "label": 1, "start": 1.5, "end": "1:23.25", "words": [{}]},
        {"Text": "é🙂", "speaker": "Ben", "dialogue_id": "1", "label": float("nan"), "start": 90, "end": 91},
        {"dialogue_id": 2, "speaker": "Ann", "text": "NA", "label": "2", "start": 0, "end": 1, "split": None},
    ]
    (path := tmp_path / "talks.jsonl").write_text(good := "\n\n".join(map(json.dumps, records)))
    assert load_corpus(path, "csv").dialogues == clean
    for last, message in (
        ('{"text": "cut', "line 6 is not one whole"),
        ('{"text": ["a"]}', "line 6: text holds several"),
    ):
        path.write_text(f"{good}\n{last}")
        assert re.search(message, refusal("prepare", "csv", path, "--out", tmp_path / "m.parquet"))
