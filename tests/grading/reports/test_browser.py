"""The pages in Chromium, offline."""

import os

import pytest
from playwright.sync_api import sync_playwright

from tests.course.test_browser import CHROMIUM
from tests.grading.sample_lab import make_unanswered
from tests.grading.similarity.test_matching import PROOF

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium"),
]

ANSWER = rf"""{PROOF} $\sqrt{{\frac{{a}}{{b}}}} \not\le \mathbb E \arg\min \cancel{{n}}$
<script>document.title = "executed"</script> ![x](https://example.org/x.png)"""
GLYPH_AREAS = "uses => uses.map(use => use.getBBox().width * use.getBBox().height)"


def test_pages_in_chromium_draw_every_glyph_and_request_nothing(workspace, tmp_path):
    workspace.grade_export({"A.ipynb": make_unanswered(ANSWER), "B.ipynb": make_unanswered(ANSWER)})
    standalone = tmp_path / "feedback.html"  # as an LMS receives it
    standalone.write_bytes((workspace.out / "feedback/lab90/A.html").read_bytes())
    names = ("answers/lab90/why.html", "matches/lab90/A.html", "report.html")
    paths = [standalone, *(workspace.out / name for name in names)]
    requests, messages = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(offline=True, viewport={"width": 400, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        drawn_counts = []
        for path in paths:
            page.goto(path.as_uri())
            assert page.title() != "executed"
            assert page.evaluate("document.documentElement.scrollWidth") == 400, path.name
            drawn_counts.append(sum(map(bool, page.locator("use").evaluate_all(GLYPH_AREAS))))
    assert drawn_counts == [15, 30, 0, 0]  # 12 glyphs, and 3 in PROOF, for each answer
    assert requests == [path.as_uri() for path in paths]
    assert messages == []
