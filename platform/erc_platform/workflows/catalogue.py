"""`erc recipes`: the built-in recipes and studies."""

from __future__ import annotations

from erc_platform.recipe import files
from erc_platform.results import Listing, Table
from erc_platform.runs import study


def catalogue() -> Listing:
    """A recipe's first line is a comment that describes it."""
    recipes = [[name, path.read_text("utf-8").partition("\n")[0].lstrip("# ")] for name, path in files.BUILT_IN.items()]
    studies = [[name, files.read_yaml(path)["title"]] for name, path in study.BUILT_IN.items()]
    return Listing(
        [Table("Recipes", ["name", "what it is"], sorted(recipes)), Table("Studies", ["name", "table"], studies)]
    )
