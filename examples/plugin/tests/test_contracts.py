from erc_example.previous_turn import PreviousTurnConfig
from erc_example.word_counts import WordCounts

from erc_platform.testing import check_corpus, check_extractor, check_model


def test_the_extractor():
    check_extractor(WordCounts(size=64))


def test_the_model():
    check_model(PreviousTurnConfig(hidden_size=8))


def test_the_reader(tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.txt").write_text(f"Ann (joy): I won {number} times!\nBen (anger): Not {number} again.\n")
    check_corpus(tmp_path, "chat_logs")
