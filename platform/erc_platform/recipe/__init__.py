"""Recipes: typed settings for features, model, training, search and compute."""

from erc_platform.recipe.files import dump_recipe, load_recipe, override
from erc_platform.recipe.schema import Compute, Recipe, Search, Training

__all__ = ["Compute", "Recipe", "Search", "Training", "dump_recipe", "load_recipe", "override"]
