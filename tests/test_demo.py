import shutil

import pytest

from capsvl import CapsVLImageProcessor
from capsvl.cli import main
from capsvl.predictor import Predictor

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("run", ["trained", "captioned"])
def test_the_page_in_a_browser(run, request, scenes, monkeypatch):
    checkpoint, photo = request.getfixturevalue(run), scenes / "images/000000000001.jpg"
    caption = Predictor.load(checkpoint)(photo, ["What color is the square?"])[0].caption
    gradio, playwright = pytest.importorskip("gradio"), pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    encoded, extract, pages = [], CapsVLImageProcessor.extract, []
    monkeypatch.setattr(CapsVLImageProcessor, "extract", lambda self, x: encoded.append(len(x)) or extract(self, x))
    monkeypatch.setattr(gradio.Blocks, "block_thread", lambda page: pages.append(page))
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    main(["demo", "--model", str(checkpoint)])
    (app,) = pages
    assert app.server_name == "127.0.0.1" and not app.analytics_enabled and not app.share

    elsewhere = []

    def only_loopback(route):
        if route.request.url.startswith(app.local_url):
            return route.continue_()
        elsewhere.append(route.request.url)
        return route.abort()

    try:
        with playwright.sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"]).new_page()
            page.route("**/*", only_loopback)
            page.set_default_timeout(120_000)
            page.goto(app.local_url)

            def ask(question):
                page.get_by_placeholder("What is the person holding?").fill(question)
                page.get_by_role("button", name="Ask").click()

            ask("What?")
            page.get_by_text("drop a photo first").wait_for()
            page.locator("input[type=file]").first.set_input_files(photo)
            page.locator(".image-frame img").first.wait_for()
            for question, last_word in (("What color is the square?", "square"), ("Is there a cross?", "cross")):
                ask(question)
                if run == "captioned":
                    page.locator("#answers").get_by_text("%").first.wait_for()
                    assert "".join(caption.split()) in "".join(page.locator("#caption").inner_text().split())
                    break
                page.locator("#words").get_by_text(last_word).wait_for()
                assert page.locator("#words img").count() == len(question.split())
            assert page.locator("#evidence img").is_visible() and "%" in page.locator("#answers").inner_text()
    finally:
        app.close()
    assert encoded == [1] and elsewhere == []
