// The trace as a model, and the panel that describes one cell. Text only ever becomes text nodes.

const trace = JSON.parse(document.getElementById("data").textContent);
const MOST_CAUSES = 12;
const OUTCOMES = { ran: "ran", failed: "failed", paused: "paused", due: "due", replaced: "replaced" };
const SOURCES = {
  loop: "The planned tasks ran, and their writes were applied.",
  input: "New input started a run.",
  update: "update_state wrote this step.",
  fork: "The thread was taken up again from an earlier checkpoint.",
  open: "This step has not been applied: the branch stands here.",
  end: "Nothing was left to plan, so the run ended.",
};

const ACTIVE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const visible = (text) => text.replace(ACTIVE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
const named = (node) => (node === "__start__" ? "START" : node);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function el(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) if (child) made.append(child instanceof Node ? child : visible(String(child)));
  return made;
}

function link(text, action) {
  const button = el("button", "link", text);
  button.addEventListener("click", action);
  return button;
}

function duration(seconds) {
  if (seconds >= 99.5) return `${Math.round(seconds / 60)} min`;
  if (seconds >= 0.9995) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  return seconds >= 0.00095 ? `${Math.round(seconds * 1000)} ms` : "<1 ms";
}

class Scope {
  constructor(data) {
    Object.assign(this, data);
    this.columns = data.columns.map((column, index) => {
      const tasks = new Map(column.tasks);
      const seconds = column.tasks.reduce((most, [, task]) => Math.max(most, task.seconds ?? 0), 0);
      const branches = index > 0 && column.parent !== index - 1;
      return { ...column, tasks, seconds, branches, reasons: new Map(column.reasons), changes: new Map(column.changes) };
    });
    this.carried = { reasons: new Map(), changes: new Map() };
    this.events = this.columns.flatMap((column, index) => this.eventsAt(column, index));
  }

  // A column holds only what is new, so the rest is inherited along its branch.
  inherited(table, name, index) {
    if (!this.carried[table].has(name)) {
      const row = [];
      for (const column of this.columns) row.push(column[table].get(name) ?? row[column.parent]);
      this.carried[table].set(name, row);
    }
    return this.carried[table].get(name)[index];
  }

  reason(node, index) {
    const reason = this.reasons[this.inherited("reasons", node, index)];
    return reason && (reason.step === null || this.columns[index].reasons.has(node)) ? reason : undefined;
  }

  eventsAt(column, index) {
    const events = column.branches || column.source === "fork" ? [{ kind: "fork", index }] : [];
    for (const [node, task] of column.tasks) {
      const kind = this.reasons[column.reasons.get(node)].kind;
      if (kind === "failed" || task.handled) events.push({ kind: "failed", index, node });
      else if (task.asked || kind === "due") events.push({ kind: "paused", index, node });
    }
    return events;
  }

  // The node's reason, then those of the nodes that it depends on.
  causes(node, index) {
    const chain = [];
    const seen = new Set([node]);
    for (const todo = [node]; todo.length; ) {
      const reason = this.reason(todo.pop(), index);
      if (!reason) continue;
      chain.push(reason);
      for (const cause of reason.step === null ? reason.causes.toReversed() : []) {
        if (!seen.has(cause)) todo.push(cause);
        seen.add(cause);
      }
    }
    while (chain.length > 1 && chain.at(-1).kind === "idle") chain.pop();
    return chain;
  }
}

const changeKind = (change) => (change.available ? "write" : change.partial ? "partial" : "clear");

function changeVerb(change) {
  if (change.cause === "write") return `written by ${change.writers.map(named).join(", ") || "the input"}`;
  if (change.cause === "earlier") return "changed by a Command, or in a step that is not stored";
  if (change.cause === "consume") return "consumed by the node that it woke";
  if (change.cause === "finish" && change.available) return "released, as nothing else was left to run";
  return change.available ? "changed with no write" : "cleared, as nothing wrote to it";
}

const chip = (text, kind) => el("span", `chip ${kind ?? ""}`, text);
const heading = (title, badge) => el("h2", "", el("span", "", title), badge);
const section = (title, parts) => (parts.length ? [el("h3", "", title), ...parts] : []);
const card = (title, aside, ...body) => el("div", "card", el("header", "", title, aside), ...body);
const facts = (pairs) => el("dl", "", pairs.flatMap(([key, value]) => (value ? [el("dt", "", key), el("dd", "", value)] : [])));
const phrase = (text) => (["holds a value", "is empty"].includes(text) ? "" : text);

function diffLine([sign, text]) {
  const kind = { "+": "write", "-": "failed" }[sign] ?? "remark";
  return el("div", `line ${kind}`, sign && el("span", "", sign), el("span", "", text));
}

function changeCard(view, name, change) {
  const title = link(name, () => view.reveal("channel", name));
  const versions = el("span", "dim", `v${change.previous} → v${change.version}`);
  return card(title, versions, change.lines.length ? change.lines.map(diffLine) : diffLine(["", changeVerb(change)]));
}

function triggerCard(view, trigger) {
  const writes = trigger.writes.map(([name, step]) => `${named(name)} at step ${step}`);
  return card(
    link(trigger.channel, () => view.reveal("channel", trigger.channel)),
    trigger.fired ? chip("fired", "ran") : el("span", "dim", trigger.version ? "did not fire" : "never written"),
    trigger.version &&
      facts([
        ["Version", `${trigger.version}, seen ${trigger.seen}`],
        ["Updated", trigger.updated ? "yes, by the step before" : "no"],
        ["Available", [trigger.available ? "yes" : "no", phrase(trigger.description)].filter(Boolean).join(": ")],
        ["Written by", writes.join(", ")],
        ["Waiting for", trigger.waiting_for.join(", ")],
      ]),
  );
}

function resultCard(view, result, title) {
  const subgraphs = result.subgraphs.filter((ns) => view.hasScope(ns));
  const lines = [
    result.error && el("div", "line failed", el("span", "", result.error)),
    ...result.writes.map(([name, text]) => el("div", "line", el("span", "dim", name), el("span", "", text))),
    ...subgraphs.map((ns) => el("div", "line", link("Open the subgraph →", () => view.open(ns)))),
  ].filter(Boolean);
  return card(title, el("span", "dim", duration(result.seconds)), lines.length ? lines : diffLine(["", "Wrote no state."]));
}

function stateChanges(view, column, writer) {
  const changed = view.scope.state.filter((name) => column.changes.has(name));
  const own = changed.filter((name) => !writer || column.changes.get(name).writers.includes(writer));
  return section("State change", own.map((name) => changeCard(view, name, column.changes.get(name))));
}

function nodePanel(view, node, index) {
  const column = view.scope.columns[index];
  const task = column.tasks.get(node);
  const chain = view.scope.causes(node, index);
  if (!chain.length) return [heading(node), el("p", "why", "This version of the graph has no such node.")];
  const outcome = OUTCOMES[chain[0].kind];
  const told = [...chain];
  const cut = told.splice(MOST_CAUSES / 2, told.length - MOST_CAUSES);
  const sentences = told.map((reason) => el("p", `why ${reason.kind}`, reason.text));
  if (cut.length) sentences.splice(MOST_CAUSES / 2, 0, el("p", "why dim", counted(cut.length, "more cause")));
  const results = task?.results ?? [];
  const cards = results.map((result, at) => resultCard(view, result, task.count > 1 ? `Task ${at + 1}` : "Task"));
  if (results.length && results.length < task.count) cards.push(el("p", "dim", `${results.length} of ${task.count} are shown.`));
  return [
    heading(named(node), chip(outcome ?? "did not run", outcome)),
    ...sentences,
    ...stateChanges(view, column, node),
    ...section("Triggers", chain[0].triggers.map((trigger) => triggerCard(view, trigger))),
    ...section("Result", cards),
  ];
}

function channelPanel(view, name, index) {
  const { scope } = view;
  const change = scope.columns[index].changes.get(name);
  const last = scope.inherited("changes", name, index);
  if (!last) return [heading(name, chip("v0")), el("p", "why", "It has not changed up to this step.")];
  const state = phrase(last.description) || (last.available ? "holds a value" : "is empty");
  if (!change) {
    let at = index;
    while (!scope.columns[at].changes.has(name)) at = scope.columns[at].parent;
    return [
      heading(name, chip(`v${last.version}`)),
      el("p", "why", `Unchanged in this step (${state}).`),
      el("div", "links", link(`Last changed at step ${scope.columns[at].step}`, () => view.reveal("channel", name, at))),
    ];
  }
  const writers = change.writers.map((node) => link(named(node), () => view.reveal("node", node)));
  return [
    heading(name, chip(`v${change.version}`, changeKind(change))),
    el("p", `why ${changeKind(change)}`, `It was ${changeVerb(change)} (${state}).`),
    ...section("State change", [changeCard(view, name, change)]),
    ...section("Writers", writers.length ? [el("div", "links", writers)] : []),
  ];
}

function stepPanel(view, index) {
  const { scope } = view;
  const column = scope.columns[index];
  const parent = column.branches && scope.columns[column.parent];
  const nodes = [...column.tasks.keys()].map((node) => link(named(node), () => view.reveal("node", node)));
  const stored = facts([["Id", column.checkpoint], ["Saved", column.time?.slice(0, 23).replace("T", " ").concat(" UTC")]]);
  return [
    heading(column.source === "end" ? "End" : `Step ${column.step}`, chip(column.source === "loop" ? duration(column.seconds) : column.source, column.source)),
    el("p", `why ${column.source}`, SOURCES[column.source]),
    column.missing && el("p", "why", `Nothing is stored of ${column.missing}.`),
    parent && el("div", "links", link(`Branches from step ${parent.step}`, () => view.reveal("step", "", column.parent))),
    ...section("Planned", nodes.length ? [el("div", "links", nodes)] : []),
    ...stateChanges(view, column),
    ...section("Checkpoint", [column.checkpoint ? el("div", "card", stored) : el("p", "dim", "None is stored.")]),
  ];
}

function describe(view, row, index) {
  if (row.kind === "step") return stepPanel(view, index).filter(Boolean);
  const { step, source } = view.scope.columns[index];
  const where = el("p", "eyebrow", `${row.kind} at ${source === "end" ? "the end of the run" : `step ${step}`}`);
  return [where, ...(row.kind === "node" ? nodePanel : channelPanel)(view, row.name, index)];
}
