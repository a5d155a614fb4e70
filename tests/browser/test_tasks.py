import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from selenium.webdriver.support.select import Select

from browser.graphs import CONFIG, having, ran, stalled
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphRecursionError
from stepgraph.func import entrypoint, task
from stepgraph.graph import START
from stepgraph.types import Command, RetryPolicy, Send, interrupt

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
    (found,) = page.texts("tbody td.name")
    assert found.startswith("work #321 {n: 321, url: \"/p321\"} ValueError('no such page')")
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


def test_each_attempt_and_its_error_stay_after_a_resume_succeeds(page):
    errors = [ConnectionError(f"down {n}") for n in (3, 2, 1)]

    def pay(state):
        if errors:
            raise errors.pop()

    policy = RetryPolicy(max_attempts=2, initial_interval=0.02, jitter=False)
    graph = having().add_node(pay, retry_policy=policy).add_edge(START, "pay").compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        graph.invoke({}, CONFIG)
    time.sleep(0.01)  # the page tells of no wait below a millisecond
    graph.invoke(None, CONFIG)
    page.open(graph)
    assert page.text("#failures") == "FAILED pay (3 times, then succeeded) ConnectionError('down 3')"
    *failed, last = page.texts("#panel .attempt")
    assert [text.partition("Error")[2] for text in failed] == ["('down 1')", "('down 2')", "('down 3')"]
    assert last.startswith("Attempt 4 ran") and "after a wait of" in last and "waiting" in page.text("#spending")
    page.click("Timeline", "#tabs")
    assert [page.count(f"tbody .bar.{kind}") for kind in ("failed", "wait", "ran")] == [3, 3, 1]


def test_a_node_that_asks_twice_shows_both_answers_and_its_waits(page):
    graph = ran(having(ask=lambda state: {"log": [interrupt("Who?"), interrupt("When?")]}).add_edge(START, "ask"))
    for answer in ("Ada", "now"):
        time.sleep(0.05)
        graph.invoke(Command(resume=answer), CONFIG)
    page.open(graph)
    assert page.texts("#panel .question") == ["asked Who? answer Ada", "asked When? answer now"]
    page.click("Timeline", "#tabs")
    assert [page.count(f"tbody .bar.{kind}") for kind in ("paused", "wait", "ran")] == [2, 2, 1]


@pytest.mark.parametrize("nested", [False, True])
def test_the_recursion_limit_is_named_as_why_the_run_ended(page, nested):
    builder = having(a=None, b=None).add_edge(START, "a").add_edge("a", "b").add_edge("b", "a")
    graph = (having(sub=builder.compile()).add_edge(START, "sub") if nested else builder).compile(InMemorySaver())
    with pytest.raises(GraphRecursionError):
        graph.invoke({}, {**CONFIG, "recursion_limit": 8})
    page.open(graph)
    assert "Recursion limit of 8 reached" in page.panel and "paused" not in page.text("#summary")
    assert "Recursion limit of 8 reached" in page.text("#failures" if nested else "#stands")


def test_a_breakpoint_is_named_until_the_run_goes_on(page):
    graph = asking().compile(InMemorySaver())
    graph.invoke({}, CONFIG, interrupt_before=["ask"])
    page.open(graph)
    assert page.text("#stands").startswith("THREAD stopped The run stopped at the breakpoint before 'ask'.")
    graph.invoke(None, CONFIG)
    page.open(graph)
    assert page.text("#stands").startswith("THREAD paused")
    page.click("Events", "#tabs")
    assert page.texts("#events .card > header .chip") == ["breakpoint", "question"]


def test_a_leased_thread_is_shown_as_running_and_a_question_with_its_deadline(page):
    def look(state):
        page.open(graph)
        interrupt(page.text("#stands"), expires=datetime(2100, 1, 2, tzinfo=UTC), default=False)

    graph = having(look=look).add_edge(START, "look").compile(InMemorySaver(), if_busy="reject", lease=600)
    assert graph.invoke({}, CONFIG)["__interrupt__"][0].value.startswith("THREAD running")
    page.open(graph)
    assert page.text("#waits").endswith("by 2100-01-02 00:00:00.000 UTC")
