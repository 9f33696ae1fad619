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
from moelite.pipeline.terminal import say, show_check, show_conversion, show_figures

app = typer.Typer(
    help="Image classifiers from PyTorch to bit-exact INT8 TFLite files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TARGETS = "host, tflite-runtime, tflm, ethos-u55-128, ssh://HOST, adb or coral. May be repeated."

Bundle = Annotated[Path, Argument(help="A folder that `moelite build` wrote.")]
Data = Annotated[str, Argument(help="digits, cifar10, a MedMNIST name or an .npz file.")]
Folder = Annotated[Path, Option(help="The folder to write.")]
Recipe = Annotated[str, Option(help="A built-in recipe's name, or a TOML file.")]
MaxMacs = Annotated[str | None, Option(help="Mean MACs per image, gate included, such as 2M.")]
MaxSize = Annotated[str | None, Option(help="The size of gate and experts together, such as 500kB.")]
Profile = Annotated[str, Option(help="cpu (phones and Linux boards), coral or mcu.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]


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
) -> None:
    """Train, prune and quantise a gate and its experts, and check the bundle. Run it again to resume."""
    show_check(pipeline.build(**locals()))


def _numbers(text: str | None, kind: type[Any], option: str) -> list[Any] | None:
    try:
        return [kind(part) for part in re.split(r"[\s,x×]+", text.strip("[]() "))] if text else None
    except ValueError:
        raise typer.BadParameter(f"'{text}' is not a list of numbers.", param_hint=option) from None


@app.command()
def convert(
    model: Annotated[str, Argument(help="A torchvision or timm name, package.module:factory, a .pt2 or an .onnx.")],
    calibration: Annotated[str, Option(help="A folder of images, an .npz or .npy, or a data set's name.")],
    out: Annotated[Path, Option(help="The .tflite file to write.")],
    profile: Profile = "cpu",
    via: Annotated[str | None, Option(help="onnx2tf, for layers that moelite lacks.")] = None,
    weights: Annotated[Path | None, Option(help="A state dict or safetensors file.")] = None,
    image_size: Annotated[str | None, Option(help="224, or height and width as 96x128.")] = None,
    mean: Annotated[str | None, Option(help="Of pixels scaled to 0..1, such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="As --mean.")] = None,
    samples: Annotated[int, Option(min=1, help="How many calibration images to use.")] = 128,
) -> None:
    """Convert a float model to one fully INT8 file, and check it."""
    lists = _numbers(image_size, int, "--image-size"), _numbers(mean, float, "--mean"), _numbers(std, float, "--std")
    result = pipeline.convert(model, calibration, out, profile, via, weights, *lists, samples)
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
