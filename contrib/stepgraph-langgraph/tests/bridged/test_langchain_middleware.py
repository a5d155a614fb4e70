"""Each middleware that LangChain ships."""

import langchain.agents.middleware as middleware
import pytest
from bridged_support import APPROVE, call, calls, double, model, said
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.messages import AIMessage
from langgraph.types import Command

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


class Decider(BaseDecisionModel):
    model: str = "scripted"
    answer: dict

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        return ClassifierResponse(model=self.model, answers=dict.fromkeys(questions, self.answer))


def failing(times):
    errors = [ConnectionError("down")] * times

    @tool
    def fetch() -> str:
        """Fetch."""
        if errors:
            raise errors.pop()
        return "fetched"

    return fetch


def names(tools):
    return [one.get("name") if isinstance(one, dict) else one.name for one in tools]


def test_every_middleware_is_tried_here(request):
    shipped = {name for name in middleware.__all__ if name.endswith("Middleware")} - {"AgentMiddleware"}
    source = request.path.read_text()
    assert [name for name in shipped if f"middleware.{name}(" not in source] == []


@pytest.mark.parametrize(
    ("decision", "answer"),
    [
        ({"type": "approve"}, "4"),
        ({"type": "edit", "edited_action": {"name": "double", "args": {"n": 50}}}, "100"),
        ({"type": "reject", "message": "not today"}, "not today"),
    ],
)
def test_a_person_decides_on_a_call(thread, decision, answer):
    review = middleware.HumanInTheLoopMiddleware({"double": True})
    agent = create_agent(model(call("double", n=2), "done"), [double], middleware=[review])
    [question] = thread.send(agent, "go")["__interrupt__"]
    assert question.value["action_requests"][0]["args"] == {"n": 2}
    assert thread.state(agent).interrupts == (question,)
    [result] = said(thread.send(agent, Command(resume={"decisions": [decision]})), "tool")
    assert answer in result


def test_a_summary_takes_the_place_of_old_messages(thread):
    shorten = middleware.SummarizationMiddleware(model("in short"), trigger=("messages", 3), keep=("messages", 1))
    agent = create_agent(model("one", "two"), middleware=[shorten])
    thread.send(agent, "1")
    summary, *rest = said(thread.send(agent, "2"))
    assert "in short" in summary
    assert rest == ["2", "two"]


def test_old_tool_results_are_hidden_from_the_model_only(thread):
    edit = middleware.ContextEditingMiddleware(edits=[middleware.ClearToolUsesEdit(trigger=1, keep=0)])
    llm = model(call("double", n=2), "done")
    assert said(thread.send(create_agent(llm, [double], middleware=[edit]), "go"), "tool") == ["4"]
    assert llm.prompts[-1][-1].text == "[cleared]"


def test_model_calls_are_counted_over_the_thread(thread):
    agent = create_agent(model("a", "b"), middleware=[middleware.ModelCallLimitMiddleware(thread_limit=1)])
    thread.send(agent, "1")
    assert "limit" in said(thread.send(agent, "2"))[-1]


def test_tool_calls_are_counted_for_each_run(thread):
    llm = model(call("double", n=1), call("double", n=2), "stop", call("double", n=3), "again")
    agent = create_agent(llm, [double], middleware=[middleware.ToolCallLimitMiddleware(run_limit=1)])
    thread.send(agent, "1")
    first, blocked, third = said(thread.send(agent, "2"), "tool")
    assert (first, third) == ("2", "6")
    assert "limit" in blocked


def test_a_failing_model_is_retried_and_then_replaced(thread):
    retry = middleware.ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="error")
    llm = model(OSError("1"), OSError("2"))
    agent = create_agent(llm, middleware=[middleware.ModelFallbackMiddleware(model("spare")), retry])
    assert said(thread.send(agent, "go")) == ["go", "spare"]
    assert len(llm.prompts) == 2


def test_a_refusal_fails_the_run_which_can_go_on(thread):
    refusal = AIMessage([{"type": "refusal", "refusal": "no"}], response_metadata={"output_version": "v1"})
    agent = create_agent(model(refusal, "yes"), middleware=[middleware.ModelRefusalMiddleware()])
    with pytest.raises(Exception, match=r"(?i)refus") as failure:
        thread.send(agent, "go")
    assert type(failure.value).__name__ == "ModelRefusalError"
    assert said(thread.send(agent, None)) == ["go", "yes"]


def test_a_route_is_chosen_and_survives_a_pause(thread):
    answer = {"type": "choice", "choice": "big", "probabilities": {"big": 1.0, "small": 0.0}, "confidence": 1.0}
    choices = {
        "small": middleware.ModelChoice(model=model(), criteria="Easy."),
        "big": middleware.ModelChoice(model=model(call("double", n=2), "big one"), criteria="Hard."),
    }
    route = middleware.ModelRouterMiddleware(choices=choices, instructions="Pick.", classifier=Decider(answer=answer))
    agent = create_agent(model(), [double], middleware=[route, middleware.HumanInTheLoopMiddleware({"double": True})])
    thread.send(agent, "go")
    assert said(thread.send(agent, APPROVE)) == ["go", "4", "big one"]


def test_a_risky_call_is_blocked(thread):
    guard = middleware.AutoModeMiddleware(tools=[double], classifier=Decider(answer={"type": "noul", "noul": 0.9}))
    result = thread.send(create_agent(model(call("double", n=2), "oh"), [double], middleware=[guard]), "go")
    assert result["messages"][2].status == "error"


def test_addresses_are_redacted_in_the_stored_thread(thread):
    hide = middleware.PIIMiddleware("email", apply_to_output=True)
    agent = create_agent(model("write to bo@example.org"), middleware=[hide])
    thread.send(agent, "I am ada@example.org")
    assert said(thread.state(agent).values) == ["I am [REDACTED_EMAIL]", "write to [REDACTED_EMAIL]"]


def test_todos_are_kept(thread):
    todos = [{"content": "pack", "status": "pending"}]
    agent = create_agent(
        model(call("write_todos", todos=todos), "listed"), middleware=[middleware.TodoListMiddleware()]
    )
    thread.send(agent, "plan")
    assert thread.state(agent).values["todos"] == todos


def test_a_flaky_tool_is_retried(thread):
    retry = middleware.ToolRetryMiddleware(max_retries=2, initial_delay=0)
    agent = create_agent(model(call("fetch"), "done"), [failing(2)], middleware=[retry])
    assert said(thread.send(agent, "go"), "tool") == ["fetched"]


def test_a_tools_error_is_told_to_the_model(thread):
    tell = middleware.ToolErrorMiddleware(lambda error, request: f"sorry: {error}")
    agent = create_agent(model(call("fetch"), "done"), [failing(1)], middleware=[tell])
    assert said(thread.send(agent, "go"), "tool") == ["sorry: down"]


def test_a_tool_is_emulated(thread):
    emulate = middleware.LLMToolEmulator(model=model("made up"))
    agent = create_agent(model(call("fetch"), "done"), [failing(1)], middleware=[emulate])
    assert said(thread.send(agent, "go"), "tool") == ["made up"]


def test_a_model_selects_the_tools(thread):
    select = middleware.LLMToolSelectorMiddleware(model=model(call("ToolSelectionResponse", tools=["double"])))
    llm = model("done")
    thread.send(create_agent(llm, [double, failing(0)], middleware=[select]), "go")
    assert names(llm.offered[-1]) == ["double"]


def test_a_tool_that_was_found_stays_loaded(thread):
    llm = model(call("tool_search", query="double"), "found", call("double", n=4), "eight")
    search = middleware.ToolSearchMiddleware(searchable_tools=["double"], loading="bind")
    agent = create_agent(llm, [double], middleware=[search])
    thread.send(agent, "find")
    assert said(thread.send(agent, "use"), "tool")[-1] == "8"
    assert ["double" in names(offered) for offered in llm.offered] == [False, True, True, True]


def test_tools_are_left_to_the_providers_search(thread):
    llm, search = (
        model("done", provider="anthropic"),
        middleware.ProviderToolSearchMiddleware(searchable_tools=[double]),
    )
    thread.send(create_agent(llm, [double], middleware=[search]), "go")
    assert llm.offered[0][0].extras["defer_loading"]


def test_files_are_searched(thread, tmp_path):
    (tmp_path / "notes.txt").write_text("needle")
    search = middleware.FilesystemFileSearchMiddleware(root_path=str(tmp_path), use_ripgrep=False)
    llm = model(calls(("glob_search", {"pattern": "*.txt"}), ("grep_search", {"pattern": "needle"})), "done")
    assert said(thread.send(create_agent(llm, middleware=[search]), "go"), "tool")[0] == "/notes.txt"


def test_a_shell_is_never_stored_and_starts_again_after_a_pause(thread, tmp_path):
    shell = middleware.ShellToolMiddleware(workspace_root=tmp_path)
    review = middleware.HumanInTheLoopMiddleware({"shell": True})
    agent = create_agent(model(call("shell", command="echo hello"), "done"), middleware=[shell, review])
    assert "__interrupt__" in thread.send(agent, "go")
    assert [text.strip() for text in said(thread.send(agent, APPROVE), "tool")] == ["hello"]
