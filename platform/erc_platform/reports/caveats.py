"""What the terminal and the pages say about predictions that could mislead."""

NO_LABEL = "(no label)"
"""Shown for a row that has no prediction. In a table, its cells are empty."""
CENTRING = (
    "This run centres by speaker: a label says how a turn differs from that speaker's other turns in the same input, "
    "so it can change when they do. An emotion that a speaker shows throughout is largely subtracted, and shares "
    "cannot be compared between speakers or inputs. For those uses, train without train.centre_speakers."
)


def describe_unlabelled(count: int, total: int) -> str:
    """Says how many rows have no prediction, and why."""
    return f"No label for {count:,} of {total:,} rows, whose inputs are all missing or silent. They count in no share."
