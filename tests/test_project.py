"""The docs and the package, as a newcomer meets them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from bundles import save_photos
from PIL import Image

from moelite.converters.operator_page import operator_page
from moelite.pipeline import Recipe, load_data, load_recipe

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_operator_page_is_current():
    assert (ROOT / "docs" / "operators.md").read_text() == operator_page() + "\n"


def test_the_documented_recipe_is_the_default(tmp_path):
    (tmp_path / "recipe.toml").write_text(blocks("docs/recipes.md", "toml")[0])
    assert load_recipe(tmp_path / "recipe.toml") == Recipe()


@pytest.mark.parametrize("page", [page.name for page in sorted(ROOT.glob("docs/*.md")) if blocks(page, "python")])
def test_the_python_examples_run(page, built, users_model, tinted, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path / "out")
    save_photos(load_data(tinted).train[:300], tmp_path / "photos")
    torch.save(users_model.state_dict(), tmp_path / "best.pt")
    (tmp_path / "my_models.py").write_text("from bundles import make_users_model as Net")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    exec("\n".join(blocks(f"docs/{page}", "python")), names := {})
    if page == "models.md":
        assert names["result"].report["accuracy"] > 85 and (tmp_path / "small" / "model.tflite").exists()


def test_the_links_of_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if heading else [""]
            assert heading in [title.lower().replace(" ", "-") for title in titles], (page.name, heading)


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
