"""The sides that speed.py compares. Each function sets one up, and returns its work."""

import contextlib
import io
import json
import tempfile
from itertools import cycle, islice
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, LxmertConfig, LxmertForQuestionAnswering

import capsvl
from capsvl.blip import Blip
from capsvl.cli import main
from capsvl.data.files import json_pairs, write_json_lines
from capsvl.hardware import best_device, native_dtype
from capsvl.packed_layers import NO_ACTIVATION, PackedLinear, can_pack
from capsvl.photos import open_photo
from capsvl.predictor import Predictor, questions_at_once

ANSWERS = 1842
DEVICE = best_device()


def questions(data_dir, count):
    """Real ones, in their file's order."""
    return list(islice(cycle(q["question"] for _, q in json_pairs(data_dir / "val_balanced_questions.json")), count))


def photos(data_dir, count):
    return sorted((data_dir / "images").glob("*.jpg"))[:count]


def _processor():
    return capsvl.CapsVLProcessor.from_pretrained(capsvl.STARTER_CHECKPOINT)


def _batch(data_dir, photo_count, each):
    features = torch.randn(photo_count, 7, 7, 2048).relu().permute(0, 3, 1, 2)
    return features, questions(data_dir, photo_count * each), [n // each for n in range(photo_count * each)]


def _paper_model():
    return capsvl.CapsVLForQuestionAnswering(capsvl.CapsVLConfig(num_labels=ANSWERS)).to(DEVICE)


def _lxmert(data_dir, photo_count, each):
    """The model, and a function that makes its inputs for some of the questions."""
    model = LxmertForQuestionAnswering(LxmertConfig(l_layers=5, r_layers=5, x_layers=2, num_qa_labels=ANSWERS))
    (features, texts, index), tokenizer = _batch(data_dir, photo_count, each), _processor().tokenizer

    def inputs(rows):
        text = tokenizer(texts[rows], padding="max_length", truncation=True, max_length=20, return_tensors="pt")
        cells = features.flatten(2).mT[index[rows]].to(DEVICE, model.dtype)
        return {**text.to(DEVICE), "visual_feats": cells, "visual_pos": torch.rand_like(cells[..., :4])}

    return model.to(DEVICE), inputs


def our_answers(data_dir, photo_count, each, dtype, int8=False, repeats=1):
    predictor, batch = (
        Predictor(_paper_model(), _processor(), dtype=dtype, int8=int8),
        _batch(data_dir, photo_count, each),
    )
    return lambda: sum(len(predictor.from_features(*batch)) for _ in range(repeats))


def our_operations(data_dir, photo_count, each):
    """For one question: matrix products and convolutions, padding left out."""
    from torch.utils.flop_counter import FlopCounterMode

    model, (features, texts, _) = _paper_model().eval().requires_grad_(False), _batch(data_dir, photo_count, each)
    model.set_attn_implementation("eager")
    length = round(sum(map(len, _processor().tokenizer(texts).input_ids)) / len(texts))
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.ones(each, length, dtype=torch.long, device=DEVICE), features[:1].to(DEVICE))
    return counter.get_total_flops() / each


def lxmert_answers(data_dir, photo_count, each, dtype, repeats=1):
    model, inputs = _lxmert(data_dir, photo_count, each)
    at_once = questions_at_once(DEVICE, model.to(dtype).eval().config.hidden_size)  # as many as ours

    @torch.inference_mode()
    def work():
        for start in list(range(0, photo_count * each, at_once)) * repeats:
            output = model(**inputs(slice(start, start + at_once)), output_attentions=True)
            output.question_answering_score.argmax(-1).cpu()
            output.cross_encoder_attentions[-1][:, :, 0].mean(1).cpu()
        return photo_count * each * repeats

    return work


def matrix_products(dtype):
    """The machine's peak: the fastest large product that we know how to ask for, counted in operations."""
    layer, rows = torch.nn.Linear(1024, 4096, False, DEVICE, dtype), torch.randn(2048, 1024, device=DEVICE).to(dtype)
    layer = PackedLinear(layer, NO_ACTIVATION) if can_pack(DEVICE, dtype) else layer.requires_grad_(False)
    return lambda: sum(2 * 1024 * layer(rows).numel() for _ in range(20))


def _step(model, loss, dtype):
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=True)

    def work():
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=dtype != torch.float32):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return 1

    return work


def our_step(data_dir, dtype):
    model, (features, texts, index) = _paper_model(), _batch(data_dir, 8, 4)
    if DEVICE.type == "cpu":  # as the scripts choose
        model.set_attn_implementation("eager")
    inputs = _processor()(text=texts, return_tensors="pt")
    inputs.update(visual_features=features.half(), image_index=torch.tensor(index), labels=torch.arange(32))
    return _step(model, lambda: model(**inputs.to(DEVICE)).loss, dtype)


def lxmert_step(data_dir, dtype):
    model, inputs = _lxmert(data_dir, 8, 4)
    batch = inputs(slice(32)) | {"labels": torch.arange(32, device=DEVICE)}
    return _step(model, lambda: model(**batch).loss, dtype)


def caption_step(data_dir, preset, choose):
    from capsvl.training.presets import CAPTION_PRESETS

    config = capsvl.CaptionVQAConfig(**CAPTION_PRESETS[preset]["config"], num_labels=3129, choose_caption=choose)
    config.caption_vocab_size = 10_000 if preset == "paper" else 2000  # as from all COCO's captions, or 12,000 of them
    model, (features, texts, index) = capsvl.CaptionVQAModel(config).to(DEVICE), _batch(data_dir, 16, 2)
    inputs, human = _processor()(text=texts, return_tensors="pt"), torch.randint(1000, 2000, (32, 5, 13))
    inputs.update(visual_features=features, image_index=torch.tensor(index), labels=torch.eye(32, 3129))
    inputs.update(caption_ids=human, caption_labels=human)
    return _step(model, lambda: model(**inputs.to(DEVICE)).loss, native_dtype(DEVICE))


def caption_decoding(data_dir, decoding, at_once):
    """The paper's size. Untrained, the model writes every caption to the greatest length."""
    model = capsvl.CaptionVQAModel(capsvl.CaptionVQAConfig()).to(DEVICE).eval()
    count = max(at_once, 4)
    features, texts, _ = _batch(data_dir, count, 1)
    ids, features = _processor()(text=texts, return_tensors="pt").input_ids.to(DEVICE), features.to(DEVICE)
    parts = list(zip(ids.split(at_once), features.split(at_once), strict=True))
    return lambda: sum(len(model.write_captions(*part, decoding=decoding)) for part in parts)


def our_predict(data_dir, count, *flags):
    """The whole command, in a process that has done its imports and, like the peer's, loaded its backbone."""
    folder, texts = tempfile.TemporaryDirectory(), iter(questions(data_dir, 5 * count))
    rows = (
        {"image": str(path.resolve()), "question": next(texts)} for path in photos(data_dir, count) for _ in range(5)
    )
    write_json_lines(Path(folder.name, "table.jsonl"), rows)

    def work():
        with contextlib.redirect_stderr(io.StringIO()):
            command = ["predict", f"{folder.name}/table.jsonl", "--output", f"{folder.name}/out.jsonl", "--overwrite"]
            assert main([*command, *flags]) == 0
        return len(photos(data_dir, count))

    return work


def blip_predict(data_dir, count, dtype):
    blip, texts = Blip(dtype=dtype, device=DEVICE), questions(data_dir, 5 * count)

    def work():
        for number, path in enumerate(photos(data_dir, count)):
            _, maps = blip.answer_with_grad_cam(blip.encode_photos([open_photo(path)])[0], texts[5 * number :][:5])
            json.dumps(maps.tolist())
        return count

    return work


def our_features(data_dir, count, backbone, dtype):
    processor = capsvl.CapsVLImageProcessor(backbone).to(DEVICE, dtype)
    return lambda: len(processor(photos(data_dir, count)).visual_features)


def stock_features(data_dir, count, backbone, dtype):
    processor, paths = AutoImageProcessor.from_pretrained(backbone), photos(data_dir, count)
    model = AutoModel.from_pretrained(backbone, dtype=dtype).to(DEVICE)

    @torch.inference_mode()
    def work():
        for start in range(0, len(paths), 8):
            batch = processor(
                [Image.open(path).convert("RGB") for path in paths[start : start + 8]], return_tensors="pt"
            )
            model(**batch.to(DEVICE, dtype)).last_hidden_state.cpu()
        return len(paths)

    return work
