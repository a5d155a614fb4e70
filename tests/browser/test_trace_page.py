import operator
import re
from contextlib import suppress
from typing import Annotated, Any, TypedDict

import pytest
from selenium.webdriver import Keys

from browser import chromium
from stepgraph._effects import sync
from stepgraph._inspect.page import page_of
from stepgraph._inspect.tracing import trace
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, interrupt

pytestmark = pytest.mark.filterwarnings("ignore:The run ended while")
CONFIG = {"configurable": {"thread_id": "t"}}
MARKUP = "</script><!--<img src=x onerror=\"document.title='markup'\">&amp; $data"


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Any


def having(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node or (lambda state, name=name: {"log": [name]}))
    return builder


def ran(builder, config=CONFIG):
    graph = builder.compile(InMemorySaver())
    with suppress(ValueError):
        graph.invoke({"log": ["input"]}, config)
    return graph


def stalled():
    builder = having(left=None, right=None, tidy=None, merge=None).add_edge("left", "tidy")
    return ran(builder.add_conditional_edges(START, lambda s: "left").add_edge(["left", "right"], "merge"))


def eventful():
    """A pause that was answered, then a failure, then a fork."""
    builder = having(first=None, ask=lambda state: {"value": interrupt("Go on?")}, send=lambda state: int("x"))
    graph = ran(builder.add_edge(START, "first").add_edge("first", "ask").add_edge("ask", "send"))
    with suppress(ValueError):
        graph.invoke(Command(resume="yes"), CONFIG)
    graph.update_state(list(graph.get_state_history(CONFIG))[1].config, {"value": 2})
    return graph


class Page:
    def __init__(self, browser, folder):
        self.browser, self.path = browser, folder / "run.html"

    def open(self, graph, config=CONFIG, **screen):
        self.path.write_text(page_of(sync.finish(trace(graph, config))), encoding="utf-8")
        chromium.emulate(self.browser, **screen)
        self.browser.get(self.path.as_uri())

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def count(self, selector):
        return len(self.browser.find_elements("css selector", selector))

    def cell(self, row, step):
        return self.find(f'[aria-label^="{row}, step {step},"]')

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def script(self, source):
        return self.browser.execute_script(source)

    @property
    def panel(self):
        return self.find("#panel").text

    @property
    def chosen(self):
        return self.script(
            "return document.getElementById(grid.getAttribute('aria-activedescendant')).getAttribute('aria-label')"
        )


@pytest.fixture(scope="module")
def browser():
    with chromium.start() as started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path)
    assert browser.get_log("browser") == []  # script errors and refused loads land here


def test_it_opens_on_the_node_that_is_stuck_and_loads_nothing(page):
    page.open(stalled())
    assert page.chosen == "merge, step 3, waiting"
    assert "is waiting for right.\nright did not run: the router on START chose left at step 0." in page.panel
    assert page.script("return performance.getEntriesByType('resource')") == []


def test_each_node_cell_gives_the_sentences_of_explain(page):
    graph = stalled()
    page.open(graph)
    for node in ("left", "right", "tidy", "merge"):
        for step in range(3):
            page.cell(node, step).click()
            shown = page.script("return [...document.querySelectorAll('.why')].map((p) => p.textContent)")
            assert shown == [reason.text for reason in graph.explain(CONFIG, node, step).reasons]


def test_cells_show_durations_versions_writes_and_clears(page):
    page.open(stalled())
    assert re.fullmatch(r"<?[\d.]+ m?s", page.cell("left", 1).text)
    assert [page.cell("branch:to:left", step).text for step in range(3)] == ["v2", "v3", ""]
    page.cell("branch:to:left", 1).click()
    assert "cleared" in page.panel
    page.cell("log", 1).click()
    assert "written by left" in page.panel and "v2 → v3\n1 item unchanged\n+\n'left'" in page.panel
    page.find("#panel .links button").click()
    assert page.chosen == "left, step 1, ran" and "'left'" in page.panel


def test_n_goes_through_pauses_errors_and_forks(page):
    page.open(eventful())
    assert {"1 error", "1 fork"} <= set(page.find("#facts").text.split("\n"))
    page.press(Keys.HOME, "n")
    assert "It paused to ask 'Go on?'" in page.panel
    page.press("n")
    assert page.chosen == "send, step 3, failed" and "ValueError" in page.panel
    page.press("n")
    assert page.chosen == "step 2, fork of 1" and "Branches from step 1" in page.panel


def test_the_keyboard_reaches_everything(page):
    page.open(stalled())
    page.press(Keys.HOME, Keys.UP, Keys.RIGHT, Keys.RIGHT)
    assert page.chosen == "tidy, step 1, did not run"
    page.press(Keys.DOWN, Keys.DOWN, Keys.END, Keys.LEFT)
    assert page.chosen == "log, step 2, version 4, written by tidy"
    page.press(Keys.ENTER)
    page.press(Keys.TAB)
    page.press(Keys.TAB)
    page.press(Keys.ENTER)
    assert page.chosen == "tidy, step 2, ran"
    page.press(*[Keys.UP] * 9)
    assert page.chosen == "step 2" and "Saved" in page.panel


def test_rows_can_be_filtered(page):
    page.open(stalled())
    page.find("#filter").send_keys("JOIN")
    assert page.count(".row:not(.head, .band)") == 1
    page.find("#filter").send_keys("nothing")
    assert page.count(".row:not(.head)") == 0


def test_a_subgraph_opens_from_its_cell(page):
    page.open(ran(having(sub=having(inner=None).add_edge(START, "inner").compile()).add_edge(START, "sub")))
    page.browser.find_element("xpath", "//button[starts-with(., 'Open the subgraph')]").click()
    assert page.chosen == "inner, step 1, ran"
    page.find("#scope option").click()
    assert page.chosen == "sub, step 1, ran"


def test_names_and_state_stay_text_and_private_state_is_absent(page):
    def fail(state):
        raise ValueError(MARKUP)

    builder = having(**{MARKUP: lambda state: {"value": f"{MARKUP}\ud800", "__private__": "hunter2"}}, constructor=fail)
    config = {"configurable": {"thread_id": MARKUP}}
    page.open(ran(builder.add_edge(START, MARKUP).add_edge(MARKUP, "constructor"), config), config)
    assert "<img src=x" in page.panel and page.find("#thread").text == f"thread {MARKUP}"
    page.press(Keys.UP, Keys.LEFT)
    assert page.find("#panel h2 span").text == MARKUP and "<img src=x" in page.find(".line.write").text
    assert page.count("img") == 0 and page.browser.title != "markup"
    assert "hunter2" not in page.path.read_text(encoding="utf-8")


def test_a_thousand_steps_draw_only_what_is_in_view(page):
    builder = having(a=None, **{f"idle{n}": None for n in range(200)}).add_edge(START, "a")
    page.open(ran(builder.add_conditional_edges("a", lambda s: END if len(s["log"]) > 1000 else "a", ["a", END])))
    assert page.chosen == "a, step 1000, ran" and page.find("#grid").get_attribute("aria-colcount") == "1004"
    page.find("#jump").send_keys("500", Keys.ENTER)
    assert page.chosen == "a, step 500, ran" and "500 items unchanged" in page.panel
    assert page.cell("a", 500).is_displayed() and page.count("*") < 1500
    page.browser.execute_async_script("grid.addEventListener('scroll', () => arguments[0]()); grid.scrollTo(0, 1e6)")
    assert page.cell("log", 0).text == "v2" and page.count("*") < 1500


LEAST_CONTRAST = """
const light = (css) => css.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
  .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
  .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
const ground = (node) => {
  const colour = getComputedStyle(node).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? ground(node.parentElement) : colour;
};
const texts = [...document.body.querySelectorAll("*")].filter((node) => node.firstChild?.nodeType === 3);
const ratios = texts.map((node) => light(getComputedStyle(node).color) / light(ground(node)));
return [light(ground(document.body)), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_wcag_contrast_and_the_theme_can_be_switched(page, scheme):
    page.open(eventful(), scheme=scheme)
    page.cell("ask", 2).click()
    brightness, contrast = page.script(LEAST_CONTRAST)
    assert (brightness > 0.5) == (scheme == "light") and contrast >= 4.5
    page.find("#theme").click()
    assert (page.script(LEAST_CONTRAST)[0] > 0.5) == (scheme == "dark")


def test_it_fits_a_phone(page):
    page.open(eventful(), width=390)
    assert page.script("return document.documentElement.scrollWidth") <= 390
    assert page.find("#panel").rect["y"] > page.find("#grid").rect["y"]
