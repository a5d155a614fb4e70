import re

import pytest
from selenium.webdriver import Keys

from browser.graphs import CONFIG, MARKUP, chat, eventful, having, ran, stalled
from stepgraph.graph import END, START

pytestmark = pytest.mark.filterwarnings("ignore:The run ended while")


def test_it_opens_on_the_node_that_is_stuck_and_loads_nothing(page):
    page.open(stalled())
    assert page.chosen == "merge, step 3, waiting"
    assert "is waiting for right. right did not run: the router on START chose left at step 0." in page.panel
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
    assert "written by left" in page.panel and "v2 → v3 1 item unchanged + left" in page.panel
    page.find("#panel .links button").click()
    assert page.chosen == "left, step 1, ran" and 'wrote log ["left"]' in page.panel


def test_n_goes_through_pauses_errors_and_forks(page):
    page.open(eventful())
    page.press(Keys.HOME, "n")
    assert "It paused to ask 'Go on?'" in page.panel
    page.press("n")
    assert page.chosen == "send, step 3, failed" and "ValueError" in page.panel
    page.press("n")
    assert page.chosen == "step 2, Branch 2: an edit of value after step 1" and "Branches from step 1" in page.panel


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
    page.search("JOIN")
    assert page.count(".row:not(.head, .band)") == 1
    page.search("join of nobody")
    assert page.count(".row:not(.head)") == 0 and page.text("#nothing") == "Nothing matches “join of nobody”."


def test_a_search_finds_cells_by_their_values_and_enter_goes_to_each(page):
    page.open(eventful())
    page.press("/")
    page.press("YES", Keys.ENTER)
    assert page.chosen == "ask, step 2, ran" and page.count(".cell.found") == 2
    page.press(Keys.ENTER)
    assert page.chosen.startswith("value, step 2,") and page.texts("#panel mark")[0] == "yes"


def test_a_task_links_to_the_write_that_triggered_it(page):
    page.open(stalled())
    page.cell("tidy", 2).click()
    assert "triggered by left at step 1" in page.panel
    page.click("branch:to:tidy", "#panel")
    assert page.chosen == "branch:to:tidy, step 1, version 3, written by left"
    page.cell("tidy", 2).click()
    page.click("left at step 1", "#panel")
    assert page.chosen == "left, step 1, ran"


def test_it_opens_at_the_checkpoint_that_the_config_names(page):
    graph = eventful()
    page.open(graph, list(graph.get_state_history(CONFIG))[-2].config)
    assert page.chosen == "step 0"


def test_a_notebook_shows_it_in_a_frame_of_its_own(page):
    page.path.write_text(f'<meta charset="utf-8">{stalled().trace(CONFIG)._repr_html_()}', encoding="utf-8")
    page.browser.get(page.path.as_uri())
    assert page.count("#panel") == 0
    page.browser.switch_to.frame(0)
    page.wait()
    assert "is waiting for right" in page.panel and page.script("return origin") == "null"


def test_a_subgraph_opens_from_its_cell(page):
    page.open(ran(having(sub=having(inner=None).add_edge(START, "inner").compile()).add_edge(START, "sub")))
    page.click("Open the subgraph")
    assert page.chosen == "inner, step 1, ran"
    page.find("#calls option").click()
    assert page.chosen == "sub, step 1, ran"


def test_names_and_state_stay_text_and_private_state_is_absent(page):
    def fail(state):
        raise ValueError(MARKUP)

    builder = having(**{MARKUP: lambda state: {"value": f"{MARKUP}\ud800", "__private__": "hunter2"}}, constructor=fail)
    config = {"configurable": {"thread_id": MARKUP}}
    page.open(ran(builder.add_edge(START, MARKUP).add_edge(MARKUP, "constructor"), config), config)
    assert "<img src=x" in page.panel and page.find("#thread").text == f"thread {MARKUP}"
    page.press(Keys.UP, Keys.LEFT)
    assert page.find("#panel h2 bdi").text == MARKUP and "<img src=x" in page.find(".line.write").text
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


FITS = "(pane) => pane.scrollWidth <= pane.clientWidth"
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
    for tab in ("Steps", "Timeline", "Events"):
        page.click(tab, "#tabs")
        brightness, contrast = page.script(LEAST_CONTRAST)
        assert (brightness > 0.5) == (scheme == "light") and contrast >= 4.5
    page.open(chat(2), scheme=scheme)
    page.search("sunny")
    assert page.script(LEAST_CONTRAST)[1] >= 4.5
    page.find("#theme").click()
    assert (page.script(LEAST_CONTRAST)[0] > 0.5) == (scheme == "dark")


def test_it_fits_a_phone(page):
    page.open(eventful(), width=390)
    assert page.find("#panel").rect["y"] > page.find("#grid").rect["y"]
    page.open(chat(2), width=390)
    for tab in ("Conversation", "Steps", "Timeline", "Events"):
        page.click(tab, "#tabs")
        assert page.script("return document.documentElement.scrollWidth") <= 390
        assert page.script(f"return [...document.querySelectorAll('.scrolls')].every({FITS})")
