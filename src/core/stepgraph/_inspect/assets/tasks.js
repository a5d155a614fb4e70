// Describes one task: what woke it, what it was given, each attempt, its questions with their answers, and its writes.
// `view` is the page's controller, from main.js. Links go through it.

const QUEUE = "__pregel_tasks";

// In the order of concern, which is how tasks sort by status. Each has its words and its colour.
const STATUSES = {
  failed: ["failed", "failed"],
  paused: ["paused", "paused"],
  stopped: ["stopped", "paused"],
  due: ["due", "due"],
  handled: ["handled", "failed"],
  retried: ["retried", "paused"],
  updated: ["updated", "replaced"],
  dropped: ["dropped", "replaced"],
  ran: ["ran", "ran"],
};

const statusOf = (task) => (task.status === "ran" && (task.errors.length || task.unrecorded) ? "retried" : task.status);
const concern = (task) => Object.keys(STATUSES).indexOf(statusOf(task));
const statusChip = (task) => chip(...STATUSES[statusOf(task)]);
const taskLink = (view, task, text = task.title) => link(text, () => view.showTask(task));

function taskMatches(task) {
  const texts = [task.fullTitle, statusOf(task), ...task.errors];
  const values = [task.argument, ...task.questions.flatMap(({ value, answer }) => [value, answer])];
  // A subgraph hands back all of its state, so what it wrote is looked for in its own tasks.
  const written = task.entries.length ? NONE : task.writes.map(([, value]) => value);
  return texts.some((text) => search.inText(text)) || [...values, ...written].some((value) => search.inValue(value));
}

function ancestorAt(column, step) {
  while (column && column.step > step) column = column.parent;
  return column?.step === step ? column : undefined;
}

// Sends queue up in the order of their tasks' writes, which is the nodes first, and then earlier Sends by index.
function senderOf(task) {
  let column = task.column.parent,
    place = task.index;
  while (column?.source === "fork") column = column.parent;
  for (const sender of column?.planned.toSorted((a, b) => (a.index ?? -1) - (b.index ?? -1)) ?? NONE) {
    place -= sender.writes.filter(([name]) => name === QUEUE).length;
    if (place < 0 && column.source === "loop") return sender;
  }
  return undefined;
}

// A link to the cell of a node that wrote to a trigger. The input and a Command have no row of their own.
function writerLink(view, column, channel, [name, step]) {
  const then = ancestorAt(column, step),
    text = `${named(name)} at step ${step}`;
  if (!then) return text;
  return link(text, () =>
    then.scope.nodes.includes(name) ? view.show(then, "node", name) : view.show(then, "channel", channel),
  );
}

function triggeredBy(view, task) {
  const { column, outer } = task;
  if (task.within !== undefined) return [taskLink(view, outer, `a call in ${outer.title}`)];
  const sender = task.index !== undefined && senderOf(task);
  if (sender) return [taskLink(view, sender, `a Send from ${sender.title} at step ${sender.column.step}`)];
  if (task.index !== undefined) return [link("a Send", () => view.show(column.parent, "channel", QUEUE))];
  const fired = column.scope.reason(task.node, column)?.triggers.filter((trigger) => trigger.fired) ?? NONE;
  return fired.flatMap(({ channel, writes }) => writes.map((write) => writerLink(view, column, channel, write)));
}

function showQuestion({ value, answer, expires }, task) {
  const lacking = task.status === "paused" && task.column.source === "open" ? "Not answered yet." : "None was given.";
  const given = answer === undefined ? dim(lacking) : showValue(answer, 1);
  return el(
    "div",
    "question",
    labelled("asked", showValue(value), "paused tinted"),
    labelled("answer", given),
    expires && labelled("expiry", dim(clock(expires))),
  );
}

const showError = (error) => el("div", "line failed", prose(error, "literal"));

function showAttempts(task) {
  const { attempts, unrecorded } = task;
  if (attempts.length < 2 && !unrecorded) return task.errors.map(showError);
  const attempt = ({ started, seconds, status, error }, at) => {
    const wait = at && started - attempts[at - 1].started - attempts[at - 1].seconds;
    const times = `${duration(seconds)}${wait >= 0.001 ? `, after a wait of ${duration(wait)}` : ""}`;
    const number = at + 1 + (unrecorded ?? 0);
    return el(
      "div",
      "attempt",
      el("div", "line", `Attempt ${number}`, chip(...STATUSES[status]), dim(times)),
      error && showError(error),
    );
  };
  const earlier =
    unrecorded && el("div", "line remark", `Nothing more is stored of ${counted(unrecorded, "earlier attempt")}.`);
  return [earlier, folded(attempts, attempt, { noun: "attempt" })];
}

function showWrites(task) {
  const sends = task.writes.filter(([name]) => name === QUEUE).map(([, value]) => [undefined, value]);
  return [
    task.writes.map(
      ([name, value]) =>
        name !== QUEUE && labelled(name === "__return__" ? "returned" : `wrote ${name}`, showValue(value, 2)),
    ),
    sends.length > 0 &&
      labelled(
        "sent",
        lazy("tree", dim(counted(sends.length, "Send")), () => showRows(sends, 2)),
      ),
  ];
}

function taskCard(view, task) {
  const causes = triggeredBy(view, task);
  const opening = (entry, at) =>
    link(`Open the subgraph${task.entries.length > 1 ? `'s call ${at + 1}` : ""} →`, () => view.showCall(entry));
  const call = (inner) => el("div", "line", taskLink(view, inner), statusChip(inner), dim(duration(inner.seconds)));
  return card(
    el("b", "", task.index === undefined ? "Task" : `Send #${task.index}`),
    el("span", "asides", task.attempts.length > 0 && dim(duration(task.seconds)), statusChip(task)),
    causes.length > 0 && labelled("triggered by", el("span", "links", causes)),
    task.started && labelled("started", dim(clock(task.started))),
    task.argument !== undefined && labelled("argument", showValue(task.argument, 1)),
    showAttempts(task),
    folded(task.questions, (question) => showQuestion(question, task), { noun: "question" }),
    showWrites(task),
    folded(task.calls, call, { noun: "call" }),
    task.entries.map((entry, at) => el("div", "line", opening(entry, at))),
  );
}
