import pytest

from moelite.firmware_harness.units import AmountError, parse_bytes, parse_macs
from moelite.pipeline import BuildError, Recipe, load_recipe


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[prune]\nsparsty = 0.5", "prune: unknown key 'sparsty'. Did you mean 'sparsity'?"),
        ("[[experts]]\nname = 'a'\nbakbone = 'plain'", "Did you mean 'backbone'?"),
        ("[quantize]\nepochs = 1", "Did you mean 'quantise'?"),
        ("[prune]\nsparsity = 70", "sparsity: Input should be less than 1"),
        ("[routing]\ntop_k = 3", "there are 2 experts"),
        ("experts = [{name = '../a'}]", "name: String should match"),
        ("experts = [{name = 'a'}, {name = 'a'}]", "a name of its own"),
        ("[train", "not TOML"),
    ],
)
def test_mistakes_are_named(tmp_path, text, words):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(BuildError) as raised:
        load_recipe(tmp_path / "recipe.toml")
    assert words in str(raised.value)


def test_a_file_from_notepad_changes_only_its_keys(tmp_path):
    (tmp_path / "recipe.toml").write_bytes(b"\xef\xbb\xbf[quantise]\r\nepochs = 7\r\n")
    recipe = load_recipe(tmp_path / "recipe.toml")
    assert recipe.quantise.epochs == 7
    assert recipe.quantise.learning_rate == Recipe().quantise.learning_rate
    assert load_recipe("default") == Recipe()


def test_amounts():
    assert [parse_macs(text) for text in ("2M", "1.5 m", "500k", "2e6", 300, "2 MMACs")] == [
        2e6,
        1.5e6,
        5e5,
        2e6,
        300,
        2e6,
    ]
    assert [parse_bytes(text) for text in ("500kB", "64KiB", "1 MB", "4096")] == [500_000, 65_536, 10**6, 4096]
    for text in ("", "0", "-1M", "1,5M", "nan", "2 MB"):
        with pytest.raises(AmountError):
            parse_macs(text)
