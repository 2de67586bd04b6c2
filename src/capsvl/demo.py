"""A Gradio page: drop a photo, ask, and see the answers, the map and each word's map."""

import html
from typing import Any

import gradio as gr
from PIL import ImageDraw

from .errors import InputError
from .figures import FOUND, overlay
from .metrics.maps import detect_boxes
from .photos import open_photo
from .predictor import Predictor

SHOWN_SIDE = 900
LAUNCH_OPTIONS: dict[str, Any] = {
    "share": False,
    "ssr_mode": False,
    "max_file_size": "100mb",
    "enable_monitoring": False,
    "footer_links": [],
    "theme": gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # not Google's fonts
}


def build_page(predictor: Predictor) -> gr.Blocks:
    predictor.wants_word_maps = True
    writes_captions = getattr(predictor.model.config, "captions", "none") != "none"

    def answer(path: str | None, question: str, last: dict[str, Any]) -> tuple[Any, ...]:
        """`last` is this visitor's latest photo, so further questions skip the backbone."""
        try:
            if not path:
                raise InputError("drop a photo first")
            predictor.processor.check_text(question)
            if last.get("path") != path:  # Gradio names an upload after its content
                photo = open_photo(path)
                last = {"path": path, "features": predictor.processor.image_processor(photo).visual_features}
                photo.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
                last["photo"] = photo
        except InputError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error  # Gradio shows it as HTML
        (prediction,) = predictor.from_features(last["features"], [question], [0])
        picture = overlay(last["photo"], prediction.map, SHOWN_SIDE)
        for x1, y1, x2, y2 in detect_boxes(prediction.map, *picture.size):
            ImageDraw.Draw(picture).rectangle((x1, y1, x2 - 1, y2 - 1), outline=FOUND, width=3)
        words = [(overlay(last["photo"], grid, 320), word) for word, grid in predictor.words(prediction)]
        caption = [(f"{word} ", weight) for word, weight in prediction.caption_words]
        return predictor.top_answers(prediction, 5), picture, words, caption, last

    # Uploads are deleted when the server stops, and after an hour.
    with gr.Blocks(title="capsvl", analytics_enabled=False, delete_cache=(600, 3600)) as page:
        gr.Markdown("# capsvl\nAsk about a photo, and see where the evidence for the answer is.")
        with gr.Row():
            with gr.Column():
                photo = gr.Image(
                    label="Photo", type="filepath", image_mode=None, sources=["upload", "clipboard"], height=360
                )
                question = gr.Textbox(
                    label="Question", placeholder="What is the person holding?", submit_btn="Ask", max_lines=1
                )
            with gr.Column():
                evidence = gr.Image(
                    label="Evidence", interactive=False, height=360, elem_id="evidence", buttons=["download"]
                )
                caption = gr.HighlightedText(
                    label="Caption (darker words count more)", elem_id="caption", visible=writes_captions
                )
                answers = gr.Label(label="Answers", elem_id="answers")
        words = gr.Gallery(
            label="Each word's map",
            columns=6,
            height="auto",
            object_fit="contain",
            elem_id="words",
            buttons=[],
            visible="evidence" in predictor.model.config.readouts,
        )
        last = gr.State({})
        question.submit(answer, [photo, question, last], [answers, evidence, words, caption, last])
    return page
