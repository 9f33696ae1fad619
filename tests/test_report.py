import html
import os
import re
import subprocess

import pytest
from bundles import LABELS, program, read_json, spoil

from moelite.firmware_harness import check, summary

MEASURE = """<iframe id=page src=report.html style="width: {width}px; border: 0"></iframe><pre id=out></pre><script>
page.onload = () => {{
  const inner = page.contentDocument;
  const overflow = inner.documentElement.scrollWidth - inner.documentElement.clientWidth;
  out.textContent = `overflow=${{overflow}} scripts=${{inner.scripts.length}} ${{inner.body.innerText}}`;
}};
</script>"""


def test_results_accumulate_and_the_newest_count(bundle):
    check(bundle, "tflm")
    check(bundle)
    report = read_json(bundle / "report.json")
    assert [entry["target"] for entry in report["targets"]] == ["host", "tflm", "host"]
    assert summary.current(report) == [report["targets"][2], report["targets"][1]]
    spoil(bundle)
    check(bundle)
    page = (bundle / "report.html").read_text()
    assert ">Fails<" in page and "Earlier checks (3)" in page


def test_the_page_needs_no_other_file(built):
    assert not re.search(r"\b(src|href)=|url\(|@import", (built / "report.html").read_text())


@pytest.mark.parametrize("width", [360, 1200])
def test_in_a_browser(bundle, tmp_path, width):
    (bundle / "frame.html").write_text(MEASURE.format(width=width))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    dom = subprocess.check_output(
        [program("chromium"), *flags, (bundle / "frame.html").as_uri()], text=True, timeout=120
    )
    text = html.unescape(re.search(r'<pre id="out">(.*?)</pre>', dom, re.DOTALL)[1])
    assert text.startswith("overflow=0 scripts=0 ")
    accuracy = f"{read_json(bundle / 'report.json')['accuracy']:.2f}%"
    for words in ("Holds", "Fits", accuracy, "measured", "Confusion matrix", "Noise per layer", *LABELS[:-1]):
        assert words in text


def test_a_loss_to_int8_is_said(built):
    report = read_json(built / "report.json")
    assert summary.int8_warning(report) is None
    assert "lost 20.0 points" in summary.int8_warning(report | {"accuracy": 70, "float_accuracy": 90})
