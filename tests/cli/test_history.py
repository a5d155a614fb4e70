import json
import re

from rich.cells import cell_len

from cli.commands import stepgraph, write_app

FAMILY = "👩\u200d👩\u200d👧"


def history(*values, options=()):
    """What the last of some steps changed, each of which wrote one of these values."""
    write_app(
        f"""
        builder, last = StateGraph(State), START
        for place, value in enumerate({list(values)!a}):
            builder.add_node(f"n{{place}}", lambda state, value=value: {{"value": value}}).add_edge(last, f"n{{place}}")
            last = f"n{{place}}"
        graph = builder.compile()
        """
    )
    assert stepgraph("run", "app.py:graph", "--thread", "t").code == 0
    return stepgraph("history", "t", "--limit", "1", *options).out.splitlines()[1:]


def test_messages_read_as_a_conversation_with_only_the_new_ones_shown():
    asked = [("user", "Two and two?")]
    call = {"role": "assistant", "tool_calls": [{"id": "1", "name": "add", "args": {"a": 2}}]}
    result = {"role": "tool", "tool_call_id": "1", "content": "4"}
    answer = {"role": "assistant", "content": "Four.\nstep 9  ran nothing \x1b[2J"}
    assert history(asked, [*asked, call, result, answer]) == [
        '  value + assistant calls add: {"a": 2}',
        "  value + tool add: 4",
        "  value + assistant: Four.",
        r"      | step 9  ran nothing \x1b[2J",
    ]


def test_a_change_at_the_end_of_a_long_text_is_shown():
    text = "word " * 5000
    (line,) = history({"draft": text + "end", "n": 1}, {"draft": text + "finish", "n": 1})
    assert line.startswith("  value.draft ~ word") and line.endswith("word [-end-]{+finish+}") and len(line) < 200


def test_long_values_are_folded_unless_all_is_asked_for():
    new = [*range(100), "x" * 5000]
    lines = history([], new)
    assert len(lines) == 13 and lines[6] == "  (89 more items)" and "more characters" in lines[-1]
    lines = stepgraph("history", "t", "--limit", "1", "--full").out.splitlines()[1:]
    assert lines == [f"  value + {json.dumps(item)}" for item in new]


def test_each_question_is_beside_its_answer():
    write_app("def ask(state):\n    interrupt('Go on?')\ngraph = chain(ask)")
    stepgraph("run", "app.py:graph", "--thread", "t")
    assert 'next, ask asks "Go on?"\n' in stepgraph("history", "t").out
    stepgraph("run", "app.py:graph", "--thread", "t", "--resume", '"yes"')
    assert 'next, ask asked "Go on?"\n    answer: "yes"\n' in stepgraph("history", "t").out


def test_subgraphs_are_listed_in_order_of_time_with_their_steps():
    write_app("def work(state): pass\ninner = chain(work)\ndef sub(state): inner.invoke({})\ngraph = chain(sub)")
    for _ in range(6):
        stepgraph("run", "app.py:graph", "--thread", "t", "--input", "{}")
    listed = stepgraph("history", "t").out.partition("--namespace:")[2]
    assert re.findall(r"step (\d+) .* sub:", listed) == ["1", "4", "7", "10", "13", "16"]


def test_writing_of_any_script_is_kept_and_lines_up():
    names = [
        "plain",
        FAMILY,
        "東京\u3000の天気",
        "می\u200cخواهم",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    ]
    write_app("def ask(state):\n    interrupt(state['value'])\ngraph = chain(ask)")
    for name in names:
        assert name in stepgraph("run", "app.py:graph", "--thread", name, "--input", json.dumps({"value": name})).out
        assert f'asks "{name}"' in stepgraph("history", name).out
        assert f"answer to '{name}'" in stepgraph("why", "app.py:graph", "ask", "--thread", name).out
    rows = stepgraph("threads").out.splitlines()[1:]
    assert [row.partition("  ")[0] for row in reversed(rows)] == names
    assert len({cell_len(row.partition("paused")[0]) for row in rows}) == 1


def test_characters_that_hide_or_reorder_are_escaped():
    assert history("ad\u200dmin \u202eabc \u200b") == [r'  value = "ad\u200dmin \u202eabc \u200b"']


def test_failed_attempts_and_the_recursion_limit_are_shown():
    write_app(
        """
        from stepgraph.types import RetryPolicy
        errors = [ConnectionError("down")]
        def spin(state):
            if errors:
                raise errors.pop()
        builder = StateGraph(State).add_node(spin, retry_policy=RetryPolicy(initial_interval=0))
        graph = builder.add_edge(START, "spin").add_edge("spin", "spin").compile()
        """
    )
    assert stepgraph("run", "app.py:graph", "--thread", "t", "--recursion-limit", "3").code == 1
    text = stepgraph("history", "t").out
    assert text.splitlines()[1].startswith("  next: Recursion limit of 3 reached")
    assert "next, spin failed in attempt 1 of 2: ConnectionError('down')" in text
