import os
import subprocess
import sys
from pathlib import Path

import fake_hub
import pytest
from conftest import load_script, read_json
from huggingface_hub import ModelCard, constants
from transformers import AutoModelForVisualQuestionAnswering

from capsvl import CapsVLProcessor
from capsvl.errors import InputError

hub_upload = load_script("hub_upload.py")


@pytest.fixture
def hub(monkeypatch):
    server = fake_hub.serve()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "hf_not_a_real_token")
    yield server
    server.shutdown()


def publish(checkpoint, *flags):
    hub_upload.main([str(checkpoint), "--repo_id", "me/model", "--backbone", "me/backbone", *flags])


def test_one_private_commit_with_nothing_private_in_it(hub, trained):
    publish(trained, "--dataset", "my <b>scenes</b> | x")
    repo = hub.repos["me/model"]
    assert repo["private"] and repo["commits"] == 1
    assert {name for name in repo["files"] if not name.endswith(".py")} == {
        *("README.md", "config.json", "model.safetensors", "processor_config.json"),
        *("tokenizer.json", "tokenizer_config.json"),
    }
    for secret in (str(trained.parent), "hf_not_a_real_token"):
        assert not any(secret.encode() in content for content in repo["files"].values())

    card, results = ModelCard(repo["files"]["README.md"].decode()), read_json(trained / "results.json")
    reported = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert reported["accuracy"] == round(results["accuracy"], 4) and card.data.base_model == "me/backbone"
    assert f"| accuracy | {100 * results['accuracy']:.1f} | {100 * results['prior_accuracy']:.1f} |" in card.text
    assert r"my \<b\>scenes\</b\> \| x" in card.text


def test_a_caption_models_card_shows_its_caption_and_no_oracle(hub, captioned):
    publish(captioned)
    card = hub.repos["me/model"]["files"]["README.md"].decode()
    assert "output.caption_ids" in card and "Wu, Hu and Mooney" in card and "oracle" not in card


def test_nothing_goes_up_by_mistake(hub, trained, capsys):
    publish(trained, "--dry_run")
    assert "model.safetensors" in capsys.readouterr().out
    with pytest.raises(InputError, match="local folder"):
        hub_upload.main([str(trained), "--repo_id", "me/model"])
    assert hub.repos == {}
    publish(trained, "--public")
    with pytest.raises(InputError, match="exists and is public"):
        publish(trained)
    assert hub.repos["me/model"]["commits"] == 1 and not hub.repos["me/model"]["private"]


def test_spaces(hub, trained):
    pytest.importorskip("gradio")
    publish(trained, "--demo_space", "me/demo", "--metric_space", "me/capsvl_grounding")
    for name in ("me/demo", "me/capsvl_grounding"):
        space = hub.repos[name]
        assert space["private"] and space["type"] == "space" and b"sdk: gradio" in space["files"]["README.md"]
        assert b"torch" in space["files"]["requirements.txt"] and "capsvl/metrics/maps.py" in space["files"]
    assert b"'me/model'" in hub.repos["me/demo"]["files"]["app.py"]
    assert "capsvl_grounding.py" in hub.repos["me/capsvl_grounding"]["files"]


LOADERS = {
    "installed": "from capsvl import CapsVLProcessor as P, CapsVLForQuestionAnswering as M; options = {}",
    "remote code": "import sys; sys.modules['capsvl'] = None; options = {'trust_remote_code': True}\n"
    "from transformers import AutoProcessor as P, AutoModelForVisualQuestionAnswering as M",
}


@pytest.mark.slow
@pytest.mark.parametrize(("loader", "run"), [*((name, "trained") for name in LOADERS), ("remote code", "captioned")])
def test_what_was_uploaded_loads_by_name(hub, request, backbone, scenes, tmp_path, loader, run):
    trained = request.getfixturevalue(run)
    publish(trained)
    hub.repos["me/backbone"] = {"private": False, "files": {p.name: p.read_bytes() for p in Path(backbone).iterdir()}}
    photo = str(scenes / "images/000000000001.jpg")
    code = f"""{LOADERS[loader]}
inputs = P.from_pretrained("me/model", **options)(images={photo!r}, text="what?", return_tensors="pt")
print(M.from_pretrained("me/model", **options)(**inputs, output_grounding=True).logits.max().item())"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_XET": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, cwd=tmp_path, stdin=subprocess.DEVNULL
    )
    inputs = CapsVLProcessor.from_pretrained(trained)(images=photo, text="what?", return_tensors="pt")
    expected = AutoModelForVisualQuestionAnswering.from_pretrained(trained)(**inputs).logits.max().item()
    assert float(printed) == pytest.approx(expected, abs=1e-3)
