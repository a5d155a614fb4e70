"""The text of ``stepgraph history``: what each step changed, with messages as a conversation."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from stepgraph._cli.terminal import counted, set_apart
from stepgraph._effects import Steps, sync
from stepgraph._inspect import words
from stepgraph._inspect.attempts import attempts_of, endings_in, questions_of
from stepgraph._inspect.changes import Edit, difference
from stepgraph._inspect.messages import Message, message_at
from stepgraph._inspect.values import Values
from stepgraph._inspect.words import visible
from stepgraph._names import BRANCH, JOIN, PRIVATE
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.reader import CheckpointReader, Results, Stored
from stepgraph._storage.saver import BaseCheckpointSaver
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.views import open_thread
from stepgraph.constants import START, TASKS

_LETTERS, _AROUND, _ITEMS = 400, 80, 12
"""Unless all is asked for: the length of a value, that of the text around a change in it, and the items of a list."""
_CALLS_BACK = 64


def history_lines(saver: BaseCheckpointSaver, thread: str, ns: str, limit: int | None, *, full: bool) -> Iterator[str]:
    """Each checkpoint, newest first."""
    reader = CheckpointReader(sync.drive(open_thread(saver, {"thread_id": thread})), ns)
    values, found = Values(ValueCodec(opaque=True)), deque[str]()

    def visit(stored: Stored) -> Steps[None]:
        record, before, forked = stored.record, EncodedState(), ""
        if record.parent:
            parent = yield from reader.need(record.parent)
            before = yield from reader.joined(parent, (yield from reader.state(parent, walking=True)))
            if (yield from reader.id_before(record.id)) != parent.id:
                forked = f", on a branch from step {parent.step}"
        what = f"ran {counted(task.name for task in record.tasks())}" if record.source == "loop" else record.source
        found.append(f"step {record.step}  {_when(record.time)}  {record.id}  {visible(what)}{forked}")
        writer = _Writer(values, full)
        found.extend(f"  {line}" for line in (*writer.changes(before, stored), *writer.afterwards(stored.results)))

    def walk() -> Steps[None]:
        yield from reader.walk(visit, limit=limit)

    return sync.iterate(walk(), found)


def subgraph_lines(saver: BaseCheckpointSaver, thread: str, namespaces: list[str]) -> Iterator[str]:
    """Each namespace, after the step that called it and the time of its last checkpoint, in the order of those."""
    root = CheckpointReader(sync.drive(open_thread(saver, {"thread_id": thread})), "")
    calls: list[tuple[CheckpointRecord, str]] = []
    for ns in namespaces:
        reader = root.beside(ns)
        if latest := sync.drive(reader.latest_id()):
            calls.append((sync.drive(reader.need(latest)), ns))
    for record, ns in sorted(calls, key=lambda call: (call[0].parents.get("", ""), call[0].time)):
        caller = sync.drive(root.find(record.parents.get("", "?")))
        yield f"step {caller.step + 1 if caller else '?'}  {_when(record.time)}  {visible(ns)}"


def _when(nanoseconds: int) -> str:
    return f"{datetime.fromtimestamp(nanoseconds / 1e9, UTC):%Y-%m-%d %H:%M:%S}"


class _Writer:
    """Puts one checkpoint into lines that are safe for a terminal."""

    def __init__(self, values: Values, full: bool) -> None:
        self._values, self._full = values, full
        self._tools: dict[str, str] = {}
        """The names of the tools that were called lately, by the ids of the calls."""

    def changes(self, before: EncodedState, stored: Stored) -> Iterator[str]:
        values, after = self._values, stored.state
        if START in after.values and stored.record.source == "input":
            given = values.add(after.values[START])
            for name, value in values.fields(given).items() or [("input", given)]:
                yield from self._edits(name, None, value)
        for name, version in after.versions.items():
            hidden = name in (START, PRIVATE, TASKS) or name.startswith((BRANCH, JOIN))
            if version != before.versions.get(name) and not hidden:
                old, new = (
                    values.add(state.values[name]) if name in state.values else None for state in (before, after)
                )
                yield from self._edits(name, old, new)

    def afterwards(self, results: Results) -> Iterator[str]:
        """What befell the tasks that started here."""
        answers = results.resume.answers if results.resume else {}
        for task in results.tasks.values():
            attempts, name = attempts_of(task), set_apart(visible(task.name))
            for number, attempt in enumerate(attempts, 1):
                if attempt.error:
                    which = f" in attempt {number} of {len(attempts)}" if len(attempts) > 1 else ""
                    yield from self._block(f"next, {name} failed{which}: ", attempt.error)
            for identity, question in questions_of(self._values, task).items():
                verb = "asks" if identity not in answers and task.writes is None else "asked"
                yield from self._block(f"next, {name} {verb} ", self._inline(question))
                if identity in answers:
                    yield from self._block("  answer: ", self._inline(self._values.add(answers[identity])))
        for ending in endings_in(results):
            yield from self._block("next: ", f"{ending.text}.")

    def _edits(self, name: str, old: int | None, new: int | None) -> Iterator[str]:
        values = self._values
        latest = [message_at(values, item) for item in values.items(new)[-_CALLS_BACK:]]
        self._tools = {part.call: part.tool for one in latest if one for part in one.parts if part.kind == "call"}
        if old is None and new is not None and not any(latest):
            yield from self._value(f"{set_apart(visible(name))} = ", new)
            return
        edits = [edit for edit in difference(values, old, new) if edit.kind not in ("remark", "edited item")]
        replaced = {edit.path for edit in edits if edit.kind == "added"}
        edits = [edit for edit in edits if edit.kind != "removed" or edit.path not in replaced]
        yield from self._some(
            (self._edit(set_apart(visible(name + edit.path)), edit) for edit in edits), len(edits), "change"
        )

    def _edit(self, where: str, edit: Edit) -> Iterator[str]:
        if edit.kind == "text":
            marks = {"": "{}", "-": "[-{}-]", "+": "{{+{}+}}"}
            parts = [
                marks[sign].format(self._cut(self._values.text(text), _LETTERS if sign else _AROUND))
                for sign, text in edit.value
            ]
            yield from self._block(f"{where} ~ ", "".join(parts), fold=False)
        elif edit.kind.endswith("items"):
            lead, items = f"{where} {'+' if edit.kind == 'added items' else '-'} ", self._values.items(edit.value)
            yield from self._some((self._value(lead, item) for item in items), len(items), "item")
        elif edit.kind == "same":
            yield f"{where} is unchanged"
        else:
            yield from self._value(f"{where} {'=' if edit.kind == 'added' else '-'} ", edit.value)

    def _some(self, groups: Iterable[Iterator[str]], count: int, noun: str) -> Iterator[str]:
        """The lines of the first and last groups."""
        hidden = 0 if self._full or count <= _ITEMS + 1 else count - _ITEMS
        for place, lines in enumerate(groups):
            if not _ITEMS // 2 <= place < _ITEMS // 2 + hidden:
                yield from lines
            elif place == _ITEMS // 2:
                yield f"({words.counted(hidden, f'more {noun}')})"

    def _value(self, lead: str, value: int) -> Iterator[str]:
        message = message_at(self._values, value)
        return self._message(lead, message) if message else self._block(lead, self._inline(value))

    def _message(self, lead: str, message: Message) -> Iterator[str]:
        who = lead + visible(f"{message.role} ({message.name})" if message.name else message.role)
        for part in message.parts:
            values, tool = self._values, visible(part.tool or self._tools.get(part.call, ""))
            text = values.text(part.value) if values.kind(part.value) == "text" else self._inline(part.value)
            verb = {"call": f" calls {tool}", "result": f" {tool}", "error": f" {tool} failed", "reasoning": " reasons"}
            yield from self._block(f"{who}{verb.get(part.kind, '').rstrip()}: ", text)
        if not message.parts:
            yield f"{who} says nothing"

    def _block(self, lead: str, text: str, *, fold: bool = True) -> Iterator[str]:
        """Further lines stand behind a bar, so that no text can pass for a line of ours."""
        first, *rest = (self._cut(text, _LETTERS) if fold else text).replace("\r\n", "\n").expandtabs(4).split("\n")
        yield lead + set_apart(visible(first))
        yield from (f"    | {set_apart(visible(line))}".rstrip() for line in rest)

    def _cut(self, text: str, limit: int) -> str:
        return text if self._full else words.clipped(text, limit)

    def _inline(self, value: int) -> str:
        values = self._values
        kind, label = values.kind(value), values.label(value)
        if kind == "text":
            return '"{}"'.format(values.text(value).replace('"', '\\"').replace("\n", "\\n"))
        if kind == "literal":
            return label
        if kind == "list":
            return f"{label}[{', '.join(map(self._inline, values.parts(value)))}]"
        return f"{label}{{{', '.join(': '.join(map(self._inline, pair)) for pair in values.pairs(value).items())}}}"
