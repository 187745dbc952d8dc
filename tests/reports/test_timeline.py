"""The timeline in a browser, on an hour of made-up predictions."""

import random
import re
from collections import Counter

import pytest
import tiny

from erc_platform.corpora.targets import Targets
from erc_platform.reports.timeline import as_timeline

LABELS = ("neutral", "joy", "anger")


@pytest.fixture(scope="module")
def rows():
    draw, made = random.Random(0), []
    for turn in range(1200):
        label, share = draw.choice(LABELS), draw.uniform(0.35, 0.9)
        about = {"dialogue_id": "talk", "speaker": draw.choice(["Ann", "Ben", "Cy"]), "text": f"line {turn}"}
        about |= {"start": 3.0 * turn, "end": 3.0 * turn + 2.5, "label": None, "missing": "", "cut": ""}
        made.append(about | {"predicted": label} | {f"p_{n}": share if n == label else (1 - share) / 2 for n in LABELS})
    return made


@pytest.fixture
def page(rows, browser, tmp_path):
    tiny.write_tone(tmp_path / "talk.wav", 200, 120)
    (file := tmp_path / "talk.html").write_text(as_timeline(rows, Targets(LABELS), "Talk", "", {"talk": "talk.wav"}))
    page, problems = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request))
    page.goto(file.as_uri())
    page.wait_for_function("player.readyState")
    yield page
    page.close()
    assert problems == []


def ticks(page):
    stamps = (stamp.split(":")[::-1] for stamp in page.locator("#ticks span").all_text_contents())
    return [sum(int(part) * 60**place for place, part in enumerate(parts)) for parts in stamps]


def zoom_in(page, times):
    for _ in range(times):
        page.get_by_role("button", name="Zoom in").click()


def test_an_hour_is_readable_whole_and_zooms_to_its_turns_with_round_ticks(page, rows):
    assert ticks(page) == list(range(0, 3600, 300))
    assert page.evaluate("Math.min(...[...document.querySelectorAll('#lanes .bar')].map(b => b.offsetWidth))") >= 8
    zoom_in(page, 6)
    assert ticks(page) == list(range(0, 55, 5)) and page.locator("#lanes .bar").count() == 19
    assert page.locator("#lanes .unsure").count() == sum(row[f"p_{row['predicted']}"] < 0.5 for row in rows[:19]) > 0
    said = page.locator("#transcript .said").all_text_contents()
    assert ["?" in words for words in said] == [row[f"p_{row['predicted']}"] < 0.5 for row in rows]


def test_the_chart_the_transcript_and_the_player_follow_each_other(page):
    zoom_in(page, 6)
    chart = page.locator("#chart").bounding_box()
    page.locator(".bar[title$=': line 15']").click()
    page.wait_for_function("player.currentTime === 45")
    assert page.locator("tr.current .text").text_content() == "line 15"
    line, pane = (page.locator(part).bounding_box() for part in ("tr.current", "#transcript"))
    assert pane["y"] <= line["y"] < pane["y"] + pane["height"] and page.locator("#chart").bounding_box() == chart

    page.get_by_text("line 17", exact=True).click()
    page.wait_for_function("player.currentTime === 51")
    head, bar = (page.locator(part).bounding_box() for part in ("#playhead", ".bar.current"))
    assert head["x"] == pytest.approx(bar["x"], abs=2)

    page.evaluate("player.muted = true; player.currentTime = 89.7; player.play()")
    page.wait_for_function("document.querySelector('.bar.current')?.title.endsWith('line 30')")
    assert min(ticks(page)) < 90 < max(ticks(page)) and page.locator("#chart").bounding_box() == chart


def test_shares_have_numbers_and_filters_reach_the_transcript_and_the_strongest_moments(page, rows):
    counts = Counter(row["predicted"] for row in rows if row["speaker"] == "Ben")
    cells = page.locator("#shares tr", has_text="Ben").locator("td").all_text_contents()
    assert cells == [str(counts.total()), *(f"{counts[label] / counts.total():.0%}" for label in LABELS)]

    page.get_by_role("button", name="Ann", exact=True).click()
    page.locator("#legend").get_by_role("button", name="joy").click()
    left = [row for row in rows if row["speaker"] != "Ann" and row["predicted"] != "joy"]
    assert page.locator("#transcript tr:not([hidden]) .text").all_text_contents() == [row["text"] for row in left]
    strongest = [row["text"] for row in sorted(left, key=lambda row: -row["p_anger"])[:6]]
    assert [re.search(r"line \d+", m)[0] for m in page.locator("#moments button").all_text_contents()] == strongest
    page.locator("#moments button").first.click()
    assert page.locator("tr.current .text").text_content() == strongest[0]


def test_a_page_that_has_lost_its_recording_asks_for_it(page, tmp_path):
    moved = (tmp_path / "talk.wav").rename(tmp_path / "elsewhere.wav")
    page.reload()
    page.locator("#unplayable").wait_for()
    page.locator("#unplayable input").set_input_files(moved)
    page.wait_for_function("player.duration === 120 && !player.hidden")


def test_continuous_targets_have_a_lane_each_and_dialogues_a_menu(rows, browser):
    values = [
        row | {"predicted_valence": n, "predicted_arousal": -n, "speaker": "Ann"} for n, row in enumerate(rows[:6])
    ]
    values = [row | {"dialogue_id": f"d{n // 3}"} for n, row in enumerate(values)]
    (page := browser.new_page()).set_content(
        as_timeline(values, Targets(("valence", "arousal"), "continuous"), "", "", {})
    )
    page.locator("#dialogue").select_option("d1")
    assert page.locator(".speaker").all_text_contents() == ["Ann, valence", "Ann, arousal"]
    assert (
        page.locator("#shares td").all_text_contents() == ["3", "4.00", "-4.00"] and page.locator("#screen").is_hidden()
    )
