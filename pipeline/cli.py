"""The command line. Each command parses its options and calls the public function of the same name."""

import json
import re
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from moelite import firmware_harness as harness
from moelite import pipeline
from moelite.firmware_harness.targets.base import TIMEOUT_SECONDS
from moelite.pipeline.terminal import say, show_check, show_conversion, show_figures, show_result

app = typer.Typer(
    help="Image classifiers from PyTorch to bit-exact INT8 TFLite files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

EXPERTS = "A torchvision or timm name or package.module:factory, with =WEIGHTS if yours. Repeat it, cheapest first."
TARGETS = "host, tflite-runtime, tflm, ethos-u55-128, ssh://HOST, adb or coral. May be repeated."

Bundle = Annotated[Path, Argument(help="A folder that `moelite build` or `compress` wrote.")]
Data = Annotated[str, Argument(help="A folder of photos, a CSV, an .npz, digits, cifar10 or a MedMNIST name.")]
Folder = Annotated[Path, Option(help="The folder to write.")]
Recipe = Annotated[str, Option(help="default, thorough, paper, tiny or a TOML file.")]
MaxMacs = Annotated[str | None, Option(help="Mean MACs per image, gate included, such as 2M.")]
MaxSize = Annotated[str | None, Option(help="The size of gate and experts together, such as 500kB.")]
Profile = Annotated[str, Option(help="cpu (phones and Linux boards), coral or mcu.")]
Weights = Annotated[Path | None, Option(help="A state dict or safetensors file.")]
ImageSize = Annotated[str | None, Option(help="224, or height and width as 96x128.")]
Mean = Annotated[str | None, Option(help="The model's, for pixels scaled to 0..1, such as 0.485,0.456,0.406.")]
Std = Annotated[str | None, Option(help="As --mean.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]


def _options(given: dict[str, Any]) -> dict[str, Any]:
    """With the lists of numbers parsed."""
    lists = {}
    for name, kind in (("image_size", int), ("mean", float), ("std", float)):
        try:
            lists[name] = given[name] and [kind(part) for part in re.split(r"[\s,x×]+", given[name].strip("[]() "))]
        except ValueError:
            hint = f"--{name.replace('_', '-')}"
            raise typer.BadParameter(f"'{given[name]}' is not a list of numbers.", param_hint=hint) from None
    return given | lists


@app.command()
def build(
    data: Data,
    out: Folder,
    recipe: Recipe = "default",
    max_macs: MaxMacs = None,
    max_size: MaxSize = None,
    max_ram: Annotated[str | None, Option(help="The arena in TFLite Micro, such as 64kB.")] = None,
    profile: Profile = "cpu",
    seed: Seed = 0,
    image_size: ImageSize = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Start from ImageNet weights: for few photos.")] = False,
    expert: Annotated[list[str] | None, Option(help=EXPERTS)] = None,
    mean: Mean = None,
    std: Std = None,
    baseline: Annotated[bool, Option("--baseline", help="Also train one dense model of the same cost.")] = False,
) -> None:
    """Train, prune and quantise a gate and its experts, and check the bundle. Run it again to resume."""
    show_result(pipeline.build(**_options(locals())), out)


@app.command()
def compress(
    model: Annotated[str, Argument(help="A torchvision or timm name, or package.module:factory.")],
    data: Data,
    out: Folder,
    weights: Weights = None,
    max_macs: Annotated[str | None, Option(help="MACs per image, such as 20M.")] = None,
    max_size: Annotated[str | None, Option(help="The size of the file, such as 500kB.")] = None,
    sparsity: Annotated[float | None, Option(help="Of the channels. Without a budget: 0.3, or half the MACs.")] = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    recipe: Recipe = "default",
    profile: Profile = "cpu",
    seed: Seed = 0,
) -> None:
    """Prune one model and train it for INT8, with no gate. Run it again to resume."""
    show_result(pipeline.compress(**_options(locals())), out)


@app.command()
def convert(
    model: Annotated[str, Argument(help="A torchvision or timm name, package.module:factory, a .pt2 or an .onnx.")],
    calibration: Annotated[str, Option(help="A folder of images, an .npz or .npy, or a data set's name.")],
    out: Annotated[Path, Option(help="The .tflite file to write.")],
    profile: Profile = "cpu",
    via: Annotated[str | None, Option(help="onnx2tf, for layers that moelite lacks.")] = None,
    weights: Weights = None,
    image_size: ImageSize = None,
    mean: Mean = None,
    std: Std = None,
    samples: Annotated[int, Option(min=1, help="How many calibration images to use.")] = 128,
) -> None:
    """Convert a float model to one fully INT8 file, and check it."""
    result = pipeline.convert(**_options(locals()))
    show_conversion(result)
    raise typer.Exit(result.exit_code)


@app.command()
def check(
    bundle: Annotated[Path, Argument(help="A bundle, or a file that `moelite convert` wrote.")],
    target: Annotated[list[str], Option(help=TARGETS)] = ["host"],  # noqa: B006
    kernels: Annotated[str | None, Option(help="xnnpack, reference or optimised. Default: the first two.")] = None,
    threads: int = 1,
    images: Annotated[int | None, Option(help="How many of the stored images to run.")] = None,
    python: Annotated[str | None, Option(help="The Python to use on an ssh or coral target.")] = None,
    benchmark_model: Annotated[Path | None, Option(help="For adb: TFLite's benchmark_model binary.")] = None,
    delegate: Annotated[str, Option(help="For adb: cpu, gpu or nnapi.")] = "cpu",
    timeout: Annotated[float, Option(help="Seconds to wait for a device or tool.")] = TIMEOUT_SECONDS,
) -> None:
    """Hold the files' outputs against PyTorch's, and time them. Exit 0: parity holds; 1: it fails; 2: not run."""
    result = harness.check(**locals())
    show_check(result)
    raise typer.Exit(result.exit_code)


@app.command()
def predict(
    bundle: Bundle,
    images: list[str],
    as_json: Annotated[bool, Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Classify image files."""
    answers = harness.predict(bundle, images)
    if as_json:
        print(json.dumps(answers, indent=1))
        return
    for answer in answers:
        route = ", ".join(["gate", *answer["experts"]])
        say(f"{answer['file']}: {answer['label']} ({answer['probability']:.1%}; {route})")


@app.command()
def tune(
    bundle: Bundle,
    max_macs: MaxMacs = None,
    min_accuracy: Annotated[float | None, Option(help="In percent, on the validation split.")] = None,
) -> None:
    """Refit a bundle's thresholds to another cost or accuracy, without training."""
    report = harness.tune(**locals())
    say(f"Validation accuracy {report['validation_accuracy']:.2f}%")
    show_figures(report)


@app.command()
def export(
    bundle: Bundle,
    destination: Annotated[str, Option("--for", help="android, mcu or coral.")],
    out: Folder,
    package: Annotated[str, Option(help="For android: the Java package.")] = "moelite",
    accelerator: Annotated[str | None, Option(help="For mcu: an Ethos-U, such as ethos-u55-128.")] = None,
) -> None:
    """Write the files that an app or firmware needs."""
    for line in harness.export(**locals()):
        say(line)


@app.command()
def setup(
    tool: Annotated[str, Argument(help="onnx2tf or tflite-runtime.")],
    python: Annotated[str | None, Option(help="The Python to make the environment from.")] = None,
) -> None:
    """Install a tool in an environment of its own."""
    say(f"{tool} is ready: {harness.setup(tool, python)}")


def _is_for_the_user(error: Any) -> bool:
    return isinstance(error, OSError) or type(error).__module__.startswith("moelite.")


def main() -> None:
    try:
        app()
    except Exception as error:
        if _is_for_the_user(error):
            say(f"Error: {error}", stderr=True)
        else:
            traceback.print_exc()  # a fault of ours, which must not exit as failed parity does
        sys.exit(2)
