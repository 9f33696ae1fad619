"""The docs and the package, as a newcomer meets them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from moelite.converters.operator_page import operator_page
from moelite.pipeline import Recipe, load_recipe

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_operator_page_is_current():
    assert (ROOT / "docs" / "operators.md").read_text() == operator_page() + "\n"


def test_the_documented_recipe_is_the_default(tmp_path):
    (tmp_path / "recipe.toml").write_text(blocks("docs/recipes.md", "toml")[0])
    assert load_recipe(tmp_path / "recipe.toml") == Recipe()


@pytest.mark.parametrize("page", ["docs/building.md", "docs/converting.md", "docs/bundles.md"])
def test_the_python_examples_run(page, built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    examples = blocks(page, "python")
    assert examples
    exec("\n".join(examples), {})


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_without_torch(source, bundle, test_images, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run("git", "clone", "--quiet", ROOT, "clone")
    package = f"git+{(tmp_path / 'clone').as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone")
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-r", "clone/firmware_harness/requirements.txt")
    run("venv/bin/pip", "install", "--no-deps", package)
    Image.fromarray(test_images[0]).save(tmp_path / "image.png")
    assert "torch" not in run("venv/bin/pip", "list")
    assert "exact (xnnpack)" in run("venv/bin/moelite", "check", bundle)
    assert "image.png: " in run("venv/bin/moelite", "predict", bundle, "image.png")
    assert "Validation accuracy" in run("venv/bin/moelite", "tune", bundle, "--max-macs", "50k")
    assert "Wrote" in run("venv/bin/moelite", "export", bundle, "--for", "android", "--out", "app")
    assert list((tmp_path / "venv").rglob("pipeline/recipes/tiny.toml"))
