"""Recipes: typed settings for features, fine-tuning, model, training, search and compute."""

from erc_platform.recipe.files import dump_recipe, load_recipe, load_recipes, override
from erc_platform.recipe.schema import Compute, FineTuning, Recipe, Schedule

__all__ = ["Compute", "FineTuning", "Recipe", "Schedule", "dump_recipe", "load_recipe", "load_recipes", "override"]
