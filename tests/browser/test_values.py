import pytest

from browser.graphs import having, ran
from stepgraph.graph import START
from stepgraph.types import interrupt

FAMILY, HEBREW, JAPANESE = (
    "👩\u200d👩\u200d👧",
    "שלב ראשון",
    "顧客からの問い合わせ内容を分類して担当部署に振り分ける処理",
)
LONG = " ".join(f"word{n}" for n in range(20_000))


def changing(old, new):
    builder = having(first=lambda state: {"value": old}, second=lambda state: {"value": new})
    return ran(builder.add_edge(START, "first").add_edge("first", "second"))


@pytest.mark.parametrize("wrap", [str, lambda text: {"files": [{"id": 1, "text": text}]}], ids=["bare", "nested"])
@pytest.mark.parametrize("word", ["word0", "word9999", "word19999"])
def test_a_change_anywhere_in_a_long_text_is_shown(page, wrap, word):
    page.open(changing(wrap(LONG), wrap(LONG.replace(word, "changed", 1))))
    page.cell("value", 2).click()
    assert (page.texts("#panel del"), page.texts("#panel ins")) == ([word], ["changed"])
    assert len(page.panel) < 2500


def test_long_values_are_folded_and_nothing_is_cut(page):
    page.open(changing(LONG, list(range(1000, 1200))))
    page.cell("value", 1).click()
    assert "word10000" not in page.panel
    page.find("#panel .more").click()
    assert LONG in page.panel
    page.search("word10000")
    page.cell("value", 1).click()
    assert "word9999 word10000 word10001" in page.panel and LONG not in page.panel
    page.search("")
    page.cell("value", 2).click()
    page.click("Show 177 more items")
    page.click("Show 77 more items")
    assert " ".join(f"{n} {1000 + n}" for n in range(200)) in page.panel


def test_joined_emoji_stay_whole_in_names_values_questions_errors_and_folds(page):
    def fail(state):
        raise ValueError(f"no {FAMILY}")

    nodes = {FAMILY: lambda state: {"value": "." + FAMILY * 500}, "ask": lambda state: interrupt(FAMILY), "fail": fail}
    builder = having(**nodes).add_edge(START, FAMILY).add_edge(FAMILY, "ask")
    page.open(ran(builder))
    assert f"answer to '{FAMILY}'" in page.panel
    page.cell(FAMILY, 1).click()
    assert FAMILY in page.panel and "👩" not in page.text("body").replace(FAMILY, "")
    page.open(ran(having(fail=fail).add_edge(START, "fail")))
    assert page.panel.count(f"ValueError('no {FAMILY}')") == 2


@pytest.mark.parametrize("width", [1400, 390])
def test_long_names_are_never_cut(page, width):
    page.open(ran(having(**{JAPANESE: None, "a_long_name" * 6: None}).add_edge(START, JAPANESE)), width=width)
    assert JAPANESE in page.texts(".label")
    spills = "(label) => label.scrollWidth > label.clientWidth || label.scrollHeight > label.clientHeight"
    assert page.script(f"return [...document.querySelectorAll('.label')].filter({spills}).length") == 0


def test_right_to_left_text_reads_from_the_right_and_leaves_its_neighbours_in_place(page):
    builder = having(**{HEBREW: lambda state: {"value": "שלום, עולם! \u202eabc"}})
    page.open(ran(builder.add_edge(START, HEBREW)))
    assert page.script("return getComputedStyle(document.querySelector('#panel .prose')).direction") == "rtl"
    assert "\\u202eabc" in page.panel
    assert page.texts("#panel .why bdi") == [HEBREW]
