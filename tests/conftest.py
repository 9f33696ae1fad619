import os
import shutil

import numpy as np
import pytest
import torch
from bundles import LABELS, THREE_EXPERTS, make_users_model

from moelite.firmware_harness import CheckError, setup
from moelite.firmware_harness.environments import python_of
from moelite.pipeline import build, compress, load_data


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_home(request):
    """Environments are kept between runs, apart from the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOELITE_HOME", os.environ.get("MOELITE_HOME") or str(request.config.cache.mkdir("home")))
        patch.setenv("COLUMNS", "200")
        yield


@pytest.fixture(scope="session")
def digits():
    return load_data("digits")


@pytest.fixture(scope="session")
def tinted(digits, tmp_path_factory):
    """An .npz of coloured digits that are wider than high, with labels that would break careless quoting."""
    arrays = {"label_names": np.array(LABELS)}
    for name, split in (("train", digits.train), ("val", digits.validation), ("test", digits.test)):
        wide = np.pad(split.images.numpy(), ((0, 0), (0, 0), (1, 1), (0, 0)))
        arrays |= {f"{name}_images": (wide * [1, 0.8, 0.5]).astype(np.uint8), f"{name}_labels": split.labels.numpy()}
    path = tmp_path_factory.mktemp("data") / "tinted.npz"
    np.savez(path, **arrays)
    return path


@pytest.fixture(scope="session")
def built(tinted, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "bundle"
    build(tinted, out, THREE_EXPERTS, max_macs="90k", quiet=True)
    return out


@pytest.fixture(scope="session")
def users_model(tinted):
    """Trained by a loop of its own, on (pixel / 255 − 0.3) / 0.4."""
    torch.manual_seed(0)
    model, split = make_users_model(), load_data(tinted).train
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for rows in torch.randint(len(split), (150, 64)):
        outputs = model((split.images[rows].permute(0, 3, 1, 2) / 255 - 0.3) / 0.4)
        torch.nn.functional.nll_loss(outputs, split.labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return model.eval()


@pytest.fixture(scope="session")
def compressed(users_model, tinted, tmp_path_factory):
    out = tmp_path_factory.mktemp("compressed") / "model"
    compress(users_model, tinted, out, "tiny", max_macs="150k", mean=[0.3], std=[0.4], quiet=True)
    return out


@pytest.fixture
def bundle(request, tmp_path):
    """A copy to change, of `built` or of the fixture that a test names, at a path that would break careless quoting."""
    built = request.getfixturevalue(getattr(request, "param", "built"))
    return shutil.copytree(built, tmp_path / """it's a "bundle" $(touch hit)""", ignore=shutil.ignore_patterns(".*"))


@pytest.fixture(scope="session")
def test_images(tinted):
    return np.load(tinted)["test_images"]


@pytest.fixture(scope="session")
def environment(own_home):
    """The Python of a tool's environment, which is made on first use."""

    def python(tool):
        try:
            return python_of(tool)
        except CheckError:
            pass
        try:
            return setup(tool, os.environ.get(f"PYTHON_FOR_{tool.upper().replace('-', '_')}"))
        except CheckError as error:
            if os.environ.get("CI") or "needs Python" not in str(error):
                raise
            pytest.skip(str(error))

    return python
