// The panel that describes what is chosen: a node, a channel or a step, at one column.

const MOST_CAUSES = 12,
  MOST_TASKS = 5;
const OUTCOMES = ["ran", "failed", "paused", "due", "replaced"];
const SOURCES = {
  loop: "The planned tasks ran, and their writes were applied.",
  input: "New input started a run.",
  update: "update_state wrote this step.",
  fork: "The thread was taken up again from an earlier checkpoint.",
  open: "This step has not been applied: the branch stands here.",
  end: "Nothing was left to plan, so the run ended.",
};

const changeKind = (change) => (change.available ? "write" : change.partial ? "partial" : "clear");

function changeVerb(change) {
  if (change.cause === "write") return `written by ${change.writers?.map(named).join(", ") || "the input"}`;
  if (change.cause === "earlier") return "changed by a Command, or in a step that is not stored";
  if (change.cause === "consume") return "consumed by the node that it woke";
  if (change.cause === "finish" && change.available) return "released, as nothing else was left to run";
  return change.available ? "changed with no write" : "cleared, as nothing wrote to it";
}

const heading = (title, badge) => el("h2", "", el("bdi", "", title), badge);
const phrase = (text) => (["holds a value", "is empty"].includes(text) ? "" : text);
const linkRow = (links) => (links.length ? [el("div", "links", links)] : []);

function changeCard(view, column, name) {
  const change = column.changes.get(name);
  const title = link(name, () => view.show(column, "channel", name));
  const body = change.edits ? showEdits(change.edits) : el("div", "line remark", changeVerb(change));
  return card(title, dim(`v${change.previous} → v${change.version}`), body);
}

function triggerCard(view, column, trigger) {
  const writes = trigger.writes.map((write) => writerLink(view, column, trigger.channel, write));
  const written = ancestorAt(column, trigger.writes.at(-1)?.[1]) ?? column;
  return card(
    link(trigger.channel, () => view.show(written, "channel", trigger.channel)),
    trigger.fired ? chip("fired", "ran") : dim(trigger.version ? "did not fire" : "never written"),
    trigger.version &&
      facts([
        ["Version", `${trigger.version}, seen ${trigger.seen}`],
        ["Updated", trigger.updated ? "yes, by the step before" : "no"],
        ["Available", [trigger.available ? "yes" : "no", phrase(trigger.description)].filter(Boolean).join(": ")],
        ["Written by", writes.length && el("span", "links", writes)],
        ["Waiting for", trigger.waiting_for.join(", ")],
      ]),
  );
}

function stateChanges(view, column, writer) {
  const changed = column.scope.state.filter((name) => column.changes.has(name));
  const own = changed.filter((name) => !writer || column.changes.get(name).writers?.includes(writer));
  return section(
    "State change",
    own.map((name) => changeCard(view, column, name)),
  );
}

// Of many tasks, those that went wrong and then the slowest. The timeline lists them all.
function taskCards(view, column, node) {
  const tasks = column.tasks.get(node) ?? NONE;
  if (tasks.length <= MOST_TASKS)
    return section(
      tasks.length > 1 ? "Tasks" : "Result",
      tasks.map((task) => taskCard(view, task)),
    );
  const notable = tasks.toSorted((a, b) => concern(a) - concern(b) || b.seconds - a.seconds).slice(0, MOST_TASKS);
  const all = link(`List all ${counted(tasks.length, "task")} →`, () => view.listTasks(column, node));
  return section("Unfinished, then slowest", [linkRow([all]), notable.map((task) => taskCard(view, task))]);
}

function nodePanel(view, column, node) {
  const chain = column.scope.causes(node, column);
  if (!chain.length) return [heading(node), el("p", "why", "This version of the graph has no such node.")];
  const outcome = OUTCOMES.find((kind) => kind === chain[0].kind);
  const ends = { head: MOST_CAUSES / 2, tail: MOST_CAUSES / 2, noun: "cause" };
  return [
    heading(named(node), chip(outcome ?? "did not run", outcome)),
    folded(chain, (reason) => el("p", `why ${reason.kind}`, reason.text), ends),
    taskCards(view, column, node),
    stateChanges(view, column, node),
    section(
      "Triggers",
      chain[0].triggers.map((trigger) => triggerCard(view, column, trigger)),
    ),
  ];
}

function taskPanel(view, task) {
  const whole = link(`Go to the cell of ${named(task.row)} →`, () => view.show(task.column, "node", task.row));
  return [heading(task.title), taskCard(view, task), linkRow([whole])];
}

function channelPanel(view, column, name) {
  const change = column.changes.get(name);
  const last = column.scope.inherited("changes", name, column);
  if (!last) return [heading(name, chip("v0")), el("p", "why", "It has not changed up to this step.")];
  const state = last.description ?? (last.available ? "holds a value" : "is empty");
  const whole = section(
    "Value",
    last.value === undefined ? NONE : [el("div", "card", el("div", "line", showValue(last.value)))],
  );
  if (!change) {
    const then = column.lineage.findLast((earlier) => earlier.changes.has(name));
    return [
      heading(name, chip(`v${last.version}`)),
      el("p", "why", `Unchanged in this step (${state}).`),
      linkRow([link(`Last changed at step ${then.step}`, () => view.show(then, "channel", name))]),
      whole,
    ];
  }
  return [
    heading(name, chip(`v${change.version}`, changeKind(change))),
    el("p", `why ${changeKind(change)}`, `It was ${changeVerb(change)} (${state}).`),
    section("State change", [changeCard(view, column, name)]),
    section(
      "Writers",
      linkRow((change.writers ?? NONE).map((node) => link(named(node), () => view.show(column, "node", node)))),
    ),
    whole,
  ];
}

function stepPanel(view, column) {
  const { source, parent } = column;
  const nodes = [...column.tasks.keys()].map((node) => link(named(node), () => view.show(column, "node", node)));
  const stored =
    column.checkpoint &&
    facts([
      ["Id", column.checkpoint],
      ["Saved", clock(column.time)],
    ]);
  const sprouts = column.children
    .slice(1)
    .map((child) => link(branchName(child.branch), () => view.show(child, "step")));
  return [
    heading(
      source === "end" ? "End" : `Step ${column.step}`,
      chip(source === "loop" ? duration(column.seconds) : source, source),
    ),
    column.forks && el("p", "why fork", `${branchName(column.branch)}.`),
    el("p", `why ${source}`, SOURCES[source]),
    column.endings.map(({ text }) => el("p", "why paused", `${text}.`)),
    column.missing && el("p", "why", `Nothing is stored of ${column.missing}.`),
    column.forks && parent && linkRow([link(`Branches from step ${parent.step}`, () => view.show(parent, "step"))]),
    section("Branches from here", linkRow(sprouts)),
    section("Planned", linkRow(nodes)),
    stateChanges(view, column),
    section("Checkpoint", [stored ? el("div", "card", stored) : el("p", "dim", "None is stored.")]),
  ];
}

function describe(view, { column, kind, name, task }) {
  const inside = column.caller && ` in ${column.callerTitle}`;
  const when = column.source === "end" ? "the end of the run" : column.place;
  const where = el("p", "eyebrow", `${task ? "task" : kind} at ${when}`, inside);
  if (task) return [where, taskPanel(view, task)];
  return kind === "step"
    ? stepPanel(view, column)
    : [where, (kind === "node" ? nodePanel : channelPanel)(view, column, name)];
}
