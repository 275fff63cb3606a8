import pytest

from roadseg.training.recipes import RECIPES


def test_paper_recipe_has_published_learning_rate_schedule():
    recipe = RECIPES["paper"]
    learning_rates = [recipe.learning_rate * recipe.get_lr_factor(step) for step in (0, 1499, 80_750, 159_999)]
    assert learning_rates == pytest.approx([1e-6, 6e-5, 3e-5, 0], abs=1e-9)
