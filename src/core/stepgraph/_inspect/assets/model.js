// The trace as a model. A scope is the graph or a subgraph, a column is one of its steps, and a branch is a line of
// columns from a fork on. The data leaves out fields that are empty, and the constructors here put them back.

async function load() {
  const data = JSON.parse(byId("data").textContent);
  if (typeof data !== "string") return data;
  const packed = atob(data),
    bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const trace = await load();
const NONE = Object.freeze([]);

// A value is a number in trace.values. Its entry is a short text, or [kind, label, the numbers of its parts].
const kindOf = (value) => (typeof trace.values[value] === "string" ? "text" : trace.values[value][0]);
const labelOf = (value) => (kindOf(value) === "text" ? "" : trace.values[value][1]);

function partsOf(value, parts = []) {
  for (const part of trace.values[value][2]) kindOf(part) === "part" ? partsOf(part, parts) : parts.push(part);
  return parts;
}

function textOf(value) {
  const entry = trace.values[value];
  return typeof entry === "string" ? entry : entry[0] === "text" ? partsOf(value).map(textOf).join("") : entry[1];
}

function messageOf(value) {
  const [role, name, parts] = trace.messages[value] ?? NONE;
  return role && { role, name, parts: parts.map(([kind, value, tool, call]) => ({ kind, value, tool, call })) };
}

class Task {
  attempts = NONE;
  questions = NONE;
  writes = NONE;
  calls = []; // of @task functions
  entries = []; // the columns at which its calls of subgraphs begin

  constructor(data, column) {
    Object.assign(this, data, { column });
    this.seconds = this.attempts.reduce((sum, attempt) => sum + attempt.seconds, 0);
    this.started = this.attempts[0]?.started;
    this.ended = this.attempts.length ? this.attempts.at(-1).started + this.attempts.at(-1).seconds : undefined;
    this.errors = this.attempts.flatMap((attempt) => attempt.error ?? NONE);
  }

  get title() {
    return this.index === undefined ? named(this.node) : `${this.node} #${this.index}`;
  }

  // With the nodes that it lies inside, and without its index.
  get path() {
    return [this.outer?.path, named(this.node)].filter(Boolean).join(" › ");
  }

  get outer() {
    return this.within === undefined ? this.column.caller : this.column.all[this.within];
  }

  get fullTitle() {
    return [this.outer?.fullTitle, this.title].filter(Boolean).join(" › ");
  }

  // The node in whose cell it is shown.
  get row() {
    return this.within === undefined ? this.node : this.outer.node;
  }

  // The tasks that ran directly inside it.
  get inner() {
    return [...this.calls, ...this.entries.flatMap((entry) => entry.call.flatMap((column) => column.planned))];
  }

  holds(test) {
    return this.inner.some((task) => test(task) || task.holds(test));
  }
}

class Column {
  endings = NONE;
  children = [];

  constructor(data, scope, index) {
    Object.assign(this, data, { scope, index, reasons: new Map(data.reasons), changes: new Map(data.changes) });
    this.parent = scope.columns[data.parent];
    this.parent?.children.push(this);
    this.all = (data.tasks ?? NONE).map((task) => new Task(task, this));
    this.planned = this.all.filter((task) => task.within === undefined);
    for (const task of this.all) this.all[task.within]?.calls.push(task);
    this.tasks = Map.groupBy(this.planned, (task) => task.node);
    this.caller = data.caller && scopes[data.caller[0]].columns[data.caller[1]].all[data.caller[2]];
    this.forks = index > 0 && this.parent?.children[0] !== this;
    this.branch = this.forks || !index ? scope.addBranch(this) : this.parent.branch;
    this.branch.last = this;
    this.joinCall();
    this.countTurn();
  }

  // A call is the columns that a subgraph took for one task. They share one array.
  joinCall() {
    const begins = !this.parent || this.source === "input" || this.caller !== this.parent.caller;
    this.call = begins ? [] : this.parent.call;
    this.call.push(this);
    if (begins) this.caller?.entries.push(this);
  }

  // A turn begins with new input, or with a user's message where the turn has had one. A subgraph is in its caller's.
  countTurn() {
    const { turn = 0, spoken = false } = this.parent ?? {};
    const begins = this.source === "input" || !turn;
    const speaks = !this.scope.ns && this.messages("added").some(({ value }) => trace.messages[value][0] === "user");
    this.turn = this.caller?.column.turn ?? turn + (begins || (speaks && spoken) ? 1 : 0);
    this.spoken = speaks || (spoken && !begins);
  }

  // The messages that this step has "added" to the state, or "removed" from it.
  messages(how) {
    return this.scope.state.flatMap((channel) =>
      (this.changes.get(channel)?.edits ?? NONE)
        .flatMap(([kind, , value]) => (kind === `${how} items` ? partsOf(value) : kind === how ? [value] : NONE))
        .filter((value) => trace.messages[value])
        .map((value) => ({ channel, value })),
    );
  }

  get seconds() {
    const timed = this.planned.filter((task) => task.attempts.length);
    return timed.length === 1 ? timed[0].seconds : busySeconds(timed);
  }

  get lineage() {
    const columns = [];
    for (let column = this; column; column = column.parent) columns.push(column);
    return columns.reverse();
  }

  // A subgraph's step 2, inside step 8 of the graph around it, is step 8.2.
  get number() {
    return this.caller ? `${this.caller.column.number}.${this.step}` : String(this.step);
  }

  // For a column of a subgraph: the task that called it, and its own name if that says more.
  get callerTitle() {
    const { name } = this.scope;
    return name && name !== this.caller.node ? `${this.caller.fullTitle} (${name})` : this.caller.fullTitle;
  }

  get outermost() {
    return this.caller?.column.outermost ?? this;
  }

  // As in "turn 3, step 8, branch 2".
  get place() {
    const { branch } = this.outermost;
    const parts = [
      manyTurns && `turn ${this.turn}`,
      `step ${this.number}`,
      branch.number > 1 && `branch ${branch.number}`,
    ];
    return parts.filter(Boolean).join(", ");
  }

  // Why it is the first of a branch, in a word and in a phrase.
  get cause() {
    const edited = this.scope.state.filter((name) => this.changes.has(name)).join(", ");
    const answered = this.children[0]?.all.some((task) => task.questions.some(({ answer }) => answer !== undefined));
    if (this.source === "update") return ["edit", edited ? `an edit of ${edited}` : "update_state"];
    if (this.source === "input") return ["input", "new input"];
    return answered ? ["answer", "another answer"] : ["replay", "a replay"];
  }
}

// The stretches of time in which any of these tasks ran, in order, as [start, end].
function busySpans(tasks) {
  const spans = [];
  for (const { started, seconds } of tasks.flatMap((task) => task.attempts).sort((a, b) => a.started - b.started)) {
    if (spans.length && started <= spans.at(-1)[1]) spans.at(-1)[1] = Math.max(spans.at(-1)[1], started + seconds);
    else spans.push([started, started + seconds]);
  }
  return spans;
}

const busySeconds = (tasks) => busySpans(tasks).reduce((sum, [start, end]) => sum + end - start, 0);

class Scope {
  branches = [];
  carried = { reasons: new Map(), changes: new Map() };

  constructor(data) {
    Object.assign(this, data, { columns: [] });
    data.columns.forEach((column, index) => this.columns.push(new Column(column, this, index)));
  }

  addBranch(first) {
    this.branches.push({ first, number: this.branches.length + 1 });
    return this.branches.at(-1);
  }

  // A column holds only what is new, so the rest is inherited along its branch.
  inherited(table, name, column) {
    if (!this.carried[table].has(name)) {
      const row = [];
      for (const one of this.columns) row.push(one[table].get(name) ?? row[one.parent?.index]);
      this.carried[table].set(name, row);
    }
    return this.carried[table].get(name)[column?.index];
  }

  reason(node, column) {
    const reason = trace.reasons[this.inherited("reasons", node, column)];
    return reason && (reason.step === null || column.reasons.has(node)) ? reason : undefined;
  }

  // Whether a trigger of the node has been written, and has not woken it.
  waits(node, column) {
    const reason = this.reason(node, column);
    return (
      ["waiting", "held"].includes(reason?.kind) && reason.triggers.some((t) => t.writes.length && t.version > t.seen)
    );
  }

  // The node's reason, then those of the nodes that it depends on.
  causes(node, column) {
    const chain = [];
    const seen = new Set([node]);
    for (const todo = [node]; todo.length;) {
      const reason = this.reason(todo.pop(), column);
      if (!reason) continue;
      chain.push(reason);
      for (const cause of reason.step === null ? reason.causes.toReversed() : NONE) {
        if (!seen.has(cause)) todo.push(cause);
        seen.add(cause);
      }
    }
    while (chain.length > 1 && chain.at(-1).kind === "idle") chain.pop();
    return chain;
  }

  // Its tasks and all that ran inside them, each after the one around it. START only passes the input on.
  get tasks() {
    const within = (task) =>
      task.node === "__start__" && !task.errors.length ? NONE : [task, ...task.inner.flatMap(within)];
    return (this.listed ??= this.columns.flatMap((column) => column.planned).flatMap(within));
  }
}

function branchName({ first, number }) {
  if (!first.parent) return `Branch ${number}: ${number > 1 ? "its start is not stored" : "the original"}`;
  const { step, branch } = first.parent;
  return `Branch ${number}: ${first.cause[1]} after step ${step}${branch.number > 1 ? ` of branch ${branch.number}` : ""}`;
}

// A question or an error reaches each task around the one that it began in. These are the ones that began here.
const ownQuestions = (task) =>
  task.questions.filter(({ id }) => !task.holds((inner) => inner.questions.some((q) => q.id === id)));
const ownErrors = (task) => task.errors.filter((error) => !task.holds((inner) => inner.errors.includes(error)));

const scopes = [];
for (const scope of trace.scopes) scopes.push(new Scope(scope));
const [root] = scopes;
const manyTurns = root.columns.some((column) => column.turn > 1);
