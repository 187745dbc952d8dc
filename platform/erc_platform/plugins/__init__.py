"""The kinds of extractor, model and corpus: the built-in ones, and those that users add."""
