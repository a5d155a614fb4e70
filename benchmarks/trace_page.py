"""The size of a long chat's trace page, and how long Chromium takes to open it. Needs what tests/browser needs.

    python benchmarks/trace_page.py [TURNS]

Each turn is a question, a tool call, its result and an answer, from an agent inside a parent graph. The text is random
words, which compress less than prose does. The exit status is 1 if a target is missed.
"""

import random
import string
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from browser import chromium
from browser.conftest import Page
from browser.graphs import CONFIG, chat

DRAWN = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now() / 1000)))"


def main(turns: int = 1000) -> bool:
    dice = random.Random(0)
    words = ["".join(dice.choices(string.ascii_lowercase, k=dice.randint(2, 9))) for _ in range(5000)]
    graph = chat(turns, fill=lambda: " " + " ".join(dice.choices(words, k=40)))
    text = sum(len(message["content"] or "") for message in graph.get_state(CONFIG).values["messages"])
    began = time.process_time()
    html = graph.trace(CONFIG)
    made = time.process_time() - began
    with TemporaryDirectory() as folder, chromium.start() as browser:
        page, times = Page(browser, Path(folder)), []
        html.save(page.path)
        browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        for _ in range(5):
            browser.get(page.path.as_uri())
            page.wait()
            drawn = browser.execute_async_script(DRAWN)
            metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
            times.append((drawn, next(one["value"] for one in metrics if one["name"] == "ThreadTime")))
    size, most, (opened, busy) = len(html.encode()), 3 * text + 2e6, sorted(times)[2]
    print(f"{turns} turns, {text / 1e6:.2f} MB of text, traced in {made:.1f} s of processor time")
    print(f"page {size / 1e6:.2f} MB (target {most / 1e6:.2f}), drawn in {opened:.2f} s, the median of 5 (target 2)")
    print(f"of which the page's thread had the processor for {busy:.2f} s")
    return size <= most and opened <= 2


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
