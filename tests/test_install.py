"""A wheel and a git URL, each installed outside the checkout. Dependencies are borrowed from this environment."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.slow

CODE = """
import capsvl, evaluate, sys
from transformers import pipeline

assert capsvl.__file__.startswith(sys.prefix) and capsvl.METRIC_PATH.startswith(sys.prefix)
result = pipeline("grounded-vqa")(sys.argv[1], "What is this?")
reference = {"width": 240, "height": 180, "boxes": result["boxes"]}
assert evaluate.load(capsvl.METRIC_PATH).compute(predictions=[result["map"]], references=[reference])["iou_f1"] == 1
print(result["answer"])
"""


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_asks_pipes_and_scores(way, scenes, tmp_path):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output(list(map(str, command)), cwd=tmp_path, env=environment, text=True)

    if way == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        source = f"git+{ROOT.as_uri()}"
    else:
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)  # by way of the source archive
        source = next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "venv", "env")
    programs = tmp_path / "env/bin"
    run(programs / "pip", "install", "--no-deps", source)
    packages = Path(run(programs / "python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    photo = scenes / "images/000000000001.jpg"
    asked = json.loads(run(programs / "capsvl", "ask", photo, "What is this?", "--json"))
    assert run(programs / "python", "-c", CODE, photo).strip() == asked["answer"]
    assert sum(path.stat().st_size for path in (packages / "capsvl/starter").iterdir()) < 30e6
