"""deepagents."""

from bridged_support import APPROVE, call, calls, double, model, said
from deepagents import RubricMiddleware, create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from deepagents.backends.utils import create_file_data
from langchain.agents import create_agent
from langchain_core.messages import RemoveMessage
from langchain_core.tools import tool
from langgraph.store.memory import InMemoryStore


def write(path, text):
    return "write_file", {"file_path": path, "content": text}


def files(state):
    return {path: file["content"] for path, file in state["files"].items()}


def subagent(name, llm, **options):
    return {"name": name, "description": "Helps.", "system_prompt": "Help.", "model": llm, **options}


def test_files_last_over_turns(thread):
    edit = call("edit_file", file_path="/a", old_string="milk", new_string="tea")
    llm = model(
        calls(write("/a", "milk"), write("/b", "jam")), "saved", edit, call("read_file", file_path="/a"), "read"
    )
    agent = create_deep_agent(llm)
    thread.send(agent, "write")
    result = thread.send(agent, "edit")
    assert "tea" in said(result, "tool")[-1]
    assert files(result) == files(thread.state(agent).values) == {"/a": "tea", "/b": "jam"}


def test_a_tool_reads_its_own_writes(thread):
    @tool
    def note() -> str:
        """Take a note."""
        backend = StateBackend()
        backend.write("/note", "first")
        backend.edit("/note", "first", "second")
        return backend.read("/note").file_data["content"]

    result = thread.send(create_deep_agent(model(call("note"), "done"), [note]), "go")
    assert (said(result, "tool"), files(result)) == (["second"], {"/note": "second"})


def test_a_write_waits_for_approval(thread):
    agent = create_deep_agent(model(calls(write("/a", "text")), "saved"), interrupt_on={"write_file": True})
    assert not thread.send(agent, "go").get("files")
    assert files(thread.send(agent, APPROVE)) == {"/a": "text"}


def test_subagents_work_side_by_side_and_one_pauses(thread):
    quick = subagent("quick", model(calls(write("/quick", "q")), "quick done"))
    careful = subagent("careful", model(call("double", n=4), "eight"), tools=[double], interrupt_on={"double": True})
    jobs = calls(*(("task", {"description": "work", "subagent_type": name}) for name in ("quick", "careful")))
    agent = create_deep_agent(model(jobs, "both done"), subagents=[quick, careful])
    [question] = thread.send(agent, "go")["__interrupt__"]
    assert question.value["action_requests"][0]["name"] == "double"
    result = thread.send(agent, APPROVE)
    assert (said(result), files(result)) == (["go", "quick done", "eight", "both done"], {"/quick": "q"})


def test_a_compiled_subagents_tokens_are_streamed_under_its_name(thread):
    helper = {"name": "helper", "description": "Helps.", "runnable": create_agent(model("from inside"))}
    llm = model(call("task", description="work", subagent_type="helper"), "over")
    chunks = thread.stream(create_deep_agent(llm, subagents=[helper]), "go", stream_mode="messages", subgraphs=True)
    inner = [(token.text, facts["lc_agent_name"]) for namespace, (token, facts) in chunks if namespace and token.text]
    assert inner == [("from ", "helper"), ("inside", "helper")]


def test_memories_go_to_the_store(thread):
    store = InMemoryStore()
    backend = CompositeBackend(StateBackend(), {"/memories/": StoreBackend(namespace=lambda runtime: ("ada",))})
    llm = model(calls(write("/memories/likes", "tea"), write("/draft", "x")), "kept")
    result = thread.send(create_deep_agent(llm, backend=backend, store=store), "go")
    assert (list(result["files"]), store.get(("ada",), "/likes").value["content"]) == (["/draft"], "tea")


def test_memory_and_skills_reach_the_prompt(thread):
    given = {
        "/AGENTS.md": create_file_data("Always rhyme."),
        "/skills/knots/SKILL.md": create_file_data("---\nname: knots\ndescription: Ties a bowline.\n---\nLoop it."),
    }
    llm = model("fine")
    thread.send(create_deep_agent(llm, memory=["/AGENTS.md"], skills=["/skills/"]), {"messages": "hi", "files": given})
    assert "Always rhyme." in llm.prompts[0][0].text
    assert "Ties a bowline." in llm.prompts[0][0].text


def test_a_large_result_is_moved_to_a_file(thread):
    @tool
    def dump() -> str:
        """Dump."""
        return "line\n" * 40_000

    result = thread.send(create_deep_agent(model(call("dump"), "done"), [dump]), "go")
    assert list(files(result).values()) == ["line\n" * 40_000]
    assert len(said(result, "tool")[0]) < 5000


def test_messages_have_ids_by_which_they_are_removed(thread):
    agent = create_deep_agent(model(call("ls", path="/"), "empty"))
    messages = thread.send(agent, "secret")["messages"]
    assert len({message.id for message in messages} - {None}) == 4
    thread.update(agent, {"messages": [RemoveMessage(messages[0].id)]})
    assert thread.state(agent).values["messages"] == messages[1:]


def test_a_new_message_closes_a_call_that_was_never_approved(thread):
    llm = model(call("double", n=1), "moving on")
    agent = create_deep_agent(llm, [double], interrupt_on={"double": True})
    thread.send(agent, "go")
    assert [
        message.type for message in thread.send(agent, "never mind")["messages"]
    ] == "human ai tool human ai".split()  # noqa: SIM905


def test_a_rubric_sends_the_agent_back_to_work(thread):
    lacking = [{"name": "rhyme", "passed": False, "gap": "No rhyme."}]
    grader = model(
        call("GraderResponse", result="needs_revision", explanation="Again.", criteria=lacking),
        call("GraderResponse", result="satisfied", explanation="Good.", criteria=[{"name": "rhyme", "passed": True}]),
    )
    agent = create_deep_agent(model("draft", "better"), middleware=[RubricMiddleware(model=grader)])
    assert said(thread.send(agent, {"messages": "a poem", "rubric": "It rhymes."}), "ai") == ["draft", "better"]
