"""Takes the pictures of the trace page, from examples/support_desk.py. Needs what tests/browser needs.

python docs/images/take_trace_pictures.py
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).parent
sys.path += [str(HERE.parents[1] / "examples"), str(HERE.parents[1] / "tests")]

from support_desk import graph, play, thread  # noqa: E402

from browser import chromium  # noqa: E402
from browser.conftest import Page  # noqa: E402

play()
with TemporaryDirectory() as folder, chromium.start() as browser:
    page = Page(browser, Path(folder))

    def take(name):
        page.script("document.activeElement.blur()")
        browser.save_screenshot(str(HERE / name))

    page.open(graph, thread, height=860, scale=1.25)
    page.click("agent › tool at step 2.2", ".part + .part")
    page.script("document.querySelector('.turns').scrollTop = 0")
    take("trace.png")
    page.open(graph, thread, height=760)
    page.click("Steps", "#tabs")
    page.cell("messages", 2).click()
    take("trace-steps.png")
    page.open(graph, thread, height=860, scheme="dark")
    page.click("Timeline", "#tabs")
    take("trace-timeline.png")
