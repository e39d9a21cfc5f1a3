"""The docs' recipes, run by `./dev check-models`. Each is judged by the library that its model came from."""

import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs Python recipes in `tmp_path`, given what they leave to the reader. Returns their variables."""
    monkeypatch.chdir(tmp_path)

    def run_recipes(*recipes, **names):
        for recipe in recipes:
            exec(compile(recipe.code, f"<a recipe in {recipe.page}>", "exec"), names)
        return names

    return run_recipes
