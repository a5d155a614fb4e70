import threading
import time
from contextlib import suppress

import pytest
from selenium.webdriver.support.select import Select

from browser.graphs import CONFIG, having, ran, stalled
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.graph import START
from stepgraph.types import Command, Send, interrupt

pytestmark = pytest.mark.filterwarnings("ignore:The run ended while")


def asking():
    builder = having(draft=None, ask=lambda state: {"log": [interrupt(f"Send {state.get('value')}?")]})
    return builder.add_edge(START, "draft").add_edge("draft", "ask")


def bars(page, selector):
    script = f"return [...document.querySelectorAll('{selector}')].map((bar) => bar.getBoundingClientRect())"
    return [(box["left"], box["right"]) for box in page.script(script)]


@pytest.mark.parametrize("nested", [False, True])
def test_each_question_is_beside_its_answer_and_branches_say_where_and_why(page, nested):
    graph = ran(having(sub=asking().compile()).add_edge(START, "sub") if nested else asking())
    paused, name = graph.get_state(CONFIG), "sub › ask" if nested else "ask"
    page.open(graph)
    assert page.text("#stands").startswith(f"THREAD paused {name} paused")
    assert page.text("#waits") == f'WAITS FOR {name} needs an answer to "Send None?"'
    graph.invoke(Command(resume="yes"), CONFIG)
    graph.invoke(None, graph.update_state(paused.config, {"value": "an edit"}))
    graph.invoke(Command(resume="no"), CONFIG)
    graph.invoke(Command(resume="maybe"), paused.config)
    graph.invoke(None, paused.config)
    page.open(graph)
    page.click("Events", "#tabs")
    assert page.texts("#events .question") == [
        "asked Send None? answer yes",
        "asked Send an edit? answer no",
        "asked Send None? answer maybe",
        "asked Send None? answer Not answered yet.",
    ]
    step = paused.metadata["step"]
    assert page.texts("#events .chip.fork + .link") == [
        f"Branch 2: an edit of value after step {step}",
        f"Branch 3: another answer after step {step}",
        f"Branch 4: a replay after step {step}",
    ]


@pytest.fixture(scope="module")
def fanned_out():
    others = threading.Semaphore(0)

    def work(item):
        if item["n"] == 77:  # it outlasts each of the others, however loaded the machine is
            for _ in range(498):
                others.acquire()
            time.sleep(time.monotonic() - began + 0.05)
        elif item["n"] == 321:
            raise ValueError("no such page")
        else:
            others.release()

    builder = having(plan=None).add_node("work", work, error_handler=lambda item: None).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda state: [Send("work", {"n": n, "url": f"/p{n}"}) for n in range(500)])
    began = time.monotonic()
    return ran(builder, {**CONFIG, "max_concurrency": 4})


def test_any_of_500_sends_can_be_found(page, fanned_out):
    page.open(fanned_out)
    assert "work #321 (handled) ValueError('no such page')" in page.text("#failures")
    assert "work ×500, slowest #77" in page.text("#spending")
    assert page.texts("#panel .card > header b")[:2] == ["Send #321", "Send #77"]
    page.click("List all 500 tasks")
    Select(page.find("#timeline select")).select_by_visible_text("Tasks 401 to 500 of 500")
    assert page.texts("tbody .link")[-1] == "work #499"
    page.search("/p321")
    assert page.texts("tbody td.name") == ["work #321 {n: 321, url: \"/p321\"} ValueError('no such page')"]
    page.click("work #321", "tbody")
    assert "url /p321" in page.panel and "ValueError('no such page')" in page.panel
    page.click("a Send from plan at step 1")
    assert page.panel.startswith("task at step 1 plan")


def test_tasks_sort_by_time_and_by_status(page, fanned_out):
    page.open(fanned_out)
    page.click("Timeline", "#tabs")
    page.click("Time", "thead")
    assert page.texts("tbody .link")[0] == "work #77"
    page.click("Status", "thead")
    assert page.texts("tbody .link")[0] == "work #321"
    page.click("Status", "thead")
    assert page.texts("tbody .link")[0] == "work #499"


def test_a_send_that_failed_for_good_is_what_the_page_opens_with(page):
    builder = having(work=lambda n: {"log": [int(n)]})
    page.open(ran(builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in "12x"])))
    assert page.text("#stands").startswith("THREAD failed work #2 failed at step 1.")
    assert "Send #2" in page.panel and "argument x ValueError(" in page.panel


def test_the_time_axis_shows_which_tasks_ran_side_by_side(page):
    both = threading.Barrier(2, timeout=60)

    def meet(state):
        both.wait()
        time.sleep(0.05)

    builder = having(one=meet, two=meet, last=lambda state: time.sleep(0.05))
    page.open(ran(builder.add_edge(START, "one").add_edge(START, "two").add_edge(["one", "two"], "last")))
    page.click("Timeline", "#tabs")
    one, two, last = bars(page, "tbody .bar.ran")
    assert max(one[0], two[0]) < min(one[1], two[1]) and max(one[0], two[0]) < last[0]
    assert page.texts(".ruler > *")[0] == "0" and page.texts(".ruler > *")[-1].endswith("s")


def test_calls_of_task_functions_are_listed_under_their_caller(page):
    @task
    def fetch(n):
        return 10 // n

    @entrypoint(InMemorySaver())
    def flow(numbers):
        return [fetch(n).result() for n in numbers]

    with suppress(ZeroDivisionError):
        flow.invoke([2, 0], CONFIG)
    page.open(flow)
    assert page.text("#failures").startswith("FAILED flow › fetch ZeroDivisionError")
    page.click("Timeline", "#tabs")
    assert page.texts("tbody .link") == ["flow", "flow › fetch", "flow › fetch"]
    page.click("flow › fetch", "tbody")
    assert "triggered by a call in flow" in page.panel and "returned 5" in page.panel


def test_the_summary_names_a_join_that_still_waits(page):
    page.open(stalled())
    assert page.text("#stands").startswith("THREAD finished")
    assert (page.text("#waits"), page.text("#failures")) == ("WAITS FOR merge waits for right", "FAILED Nothing.")
