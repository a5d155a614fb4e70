// The conversation along one branch: each message that was ever in the state, with each tool's result beside its call.
// Messages are listed where they were first written. Those that a subgraph kept to itself are grouped under its name.

// An item has a column, and is a message (`value`), a `question`, or an `error`. `within` is the subgraph call that
// holds it, if the graph that is being read never did.
class Transcript {
  seen = new Set();

  constructor(branch) {
    this.items = this.withResults(this.along(branch.last.lineage));
    this.channels = new Set(this.items.filter((item) => item.channel && !item.within).map((item) => item.channel));
  }

  along(columns, within) {
    const held = new Map();
    return columns.flatMap((column) => {
      const inner = column.all.flatMap((task) => this.inside(task, within));
      const unclaimed = Map.groupBy(inner, (item) => item.value);
      const own = [];
      for (const message of this.written(column, within, held)) {
        const item = unclaimed.get(message.value)?.shift() ?? own[own.push({ column }) - 1];
        held.set(`${message.channel}:${message.value}`, Object.assign(item, message, { within }));
        this.seen.add(message.value);
      }
      return [...inner, ...own];
    });
  }

  inside(task, within) {
    const { column } = task;
    return [
      ...task.entries.flatMap((entry) => this.along(entry.call, entry)),
      ...ownErrors(task).map((error) => ({ column, task, error, within })),
      ...ownQuestions(task).map((question) => ({ column, task, question, within })),
    ];
  }

  // The messages that are new in a step. Those that it took out of the state are marked so.
  written(column, within, held) {
    const edits = column.scope.state.flatMap((channel) =>
      (column.changes.get(channel)?.edits ?? NONE).map((edit) => [channel, ...edit]),
    );
    if (within && column.tasks.has("__start__")) {
      // A subgraph is often handed the whole conversation. Only its last message can be news, such as a task to do.
      const given = edits
        .filter(([, kind]) => kind === "added items")
        .map(([channel, , , items]) => ({ channel, value: lastOf(items) }));
      return given.filter(({ value }) => trace.messages[value] && !this.seen.has(value));
    }
    const edited = edits.filter(([, kind, , pair]) => kind === "edited item" && trace.messages[pair[1]]);
    for (const { channel, value } of [
      ...column.messages("removed"),
      ...edited.map(([channel, , , [value]]) => ({ channel, value })),
    ]) {
      Object.assign(held.get(`${channel}:${value}`) ?? {}, { removed: column });
    }
    const added = column.messages("added"),
      channelOf = new Map(added.toReversed().map(({ channel, value }) => [value, channel]));
    return [
      ...edited.map(([channel, , , [, value]]) => ({ channel, value, edited: true })),
      ...added.filter(({ channel, value }) => channelOf.get(value) === channel), // once, if several keys got it
    ];
  }

  // Moves each result to the latest call with its id. A message that has nothing else is then left out.
  withResults(items) {
    const open = new Map();
    return items.filter((item) => {
      if (item.value === undefined) return true;
      const { parts } = messageOf(item.value);
      item.results = parts.map(() => null);
      const calls = parts.flatMap((part, at) => (part.kind === "call" ? [{ id: part.call, item, at }] : NONE));
      for (const [id, same] of Map.groupBy(calls, (call) => call.id)) open.set(id, same);
      const moved = parts.filter((part) => {
        const call = ["result", "error"].includes(part.kind) && open.get(part.call)?.shift();
        if (call) call.item.results[call.at] = { part, item };
        return call;
      });
      return !moved.length || moved.length < parts.length;
    });
  }
}

function lastOf(list) {
  const last = trace.values[list][2].at(-1);
  return kindOf(last) === "part" ? lastOf(last) : last;
}

function itemMatches({ value, results, question, error }) {
  const values = [value, question?.value, question?.answer, ...(results ?? NONE).map((result) => result?.item.value)];
  return search.inText(error) || values.some((one) => search.inValue(one));
}

class Conversation {
  title = "Conversation";
  pane = byId("conversation");

  constructor(view) {
    this.view = view;
  }

  get transcript() {
    const { branch } = this.view.chosen.column;
    return (branch.transcript ??= new Transcript(branch));
  }

  get empty() {
    return !this.transcript.items.some((item) => item.value !== undefined);
  }

  count() {
    return this.empty ? 0 : this.transcript.items.filter(itemMatches).length;
  }

  // Opens at the end, or with a search at the first match. `around` is an item to open at.
  render(around) {
    const { items } = this.transcript,
      { scope, branch } = this.view.chosen.column;
    const turns = [...Map.groupBy(search.pattern ? items.filter(itemMatches) : items, (item) => item.column.turn)];
    const near = ([turn]) => around && Math.abs(turn - around.column.turn) <= 2;
    const ends = search.pattern ? { head: 30, tail: 0 } : { head: 0, tail: 30 };
    const choose =
      scope.branches.length > 1 &&
      picker("Branch", scope.branches, branchName, branch, ({ last }) => this.view.open(last));
    const list = el(
      "div",
      "scrolls turns",
      folded(turns, (turn) => this.showTurn(...turn, around), { ...ends, noun: "turn", wanted: near }),
    );
    fill(this.pane, choose && el("div", "toolbar", choose), set(list, { tabindex: 0 }));
    this.drawn = branch;
    if (around) list.querySelector(".sought")?.scrollIntoView({ block: "center" });
    else if (!search.pattern) list.scrollTop = list.scrollHeight;
  }

  follow() {
    if (this.drawn !== this.view.chosen.column.branch) this.render();
  }

  showTurn(turn, items, around) {
    const runs = [];
    for (const item of items)
      runs.length && runs.at(-1)[0].within === item.within ? runs.at(-1).push(item) : runs.push([item]);
    const show = (run) =>
      folded(run, (item) => this.showItem(item, around), {
        head: 30,
        tail: 30,
        noun: "message",
        wanted: (item) => item === around,
      });
    const group = (run) => {
      const [{ within }] = run;
      if (!within) return show(run);
      const open =
        search.pattern || run.length <= 8 || run.includes(around) || run.at(-1) === this.transcript.items.at(-1);
      return lazy(
        "inner",
        [`Inside ${within.callerTitle}`, dim(counted(run.length, "message"))],
        () => show(run),
        open,
      );
    };
    return el("section", "turn", el("h3", "", `Turn ${turn}`), runs.map(group));
  }

  showItem(item, around) {
    const { view } = this,
      { task, question, error } = item;
    const context = search.pattern && link("show in context", () => (view.find(""), this.render(item)));
    let shown;
    if (task) {
      const header = el(
        "header",
        "",
        el("b", "", error ? "error" : "question"),
        el("span", "asides", context, taskLink(view, task, `${task.fullTitle} at step ${task.column.number}`)),
      );
      shown = el("article", "message event", header, error ? showError(error) : showQuestion(question, task));
    } else {
      const results = item.results.map((result) => result && { ...result, aside: this.origin(result.item) });
      const key = this.transcript.channels.size > 1 && !item.within && dim(`in ${item.channel}`);
      const fate = item.removed && chip(`removed at step ${item.removed.number}`, "replaced");
      shown = showMessage(item.value, {
        results,
        aside: [item.edited && chip("edited", "replaced"), fate, key, context, this.origin(item)],
      });
    }
    shown.classList.toggle("sought", item === around);
    return shown;
  }

  // A link to the write that added a message.
  origin({ column, channel, value }) {
    const wrote = (task) =>
      task.writes.some(([, write]) => write === value || (kindOf(write) === "list" && partsOf(write).includes(value)));
    const task =
      column.source === "loop" && (column.planned.length === 1 ? column.planned[0] : column.planned.find(wrote));
    if (!task || task.node === "__start__") {
      const source = column.source === "update" ? "update_state" : task ? "input" : "written";
      const key = column.changes.has(channel) ? channel : column.scope.state.find((name) => column.changes.has(name));
      return link(`${source} at step ${column.number}`, () => this.view.show(column, "channel", key));
    }
    return el(
      "span",
      "asides",
      task.attempts.length > 0 && dim(duration(task.seconds)),
      taskLink(this.view, task, `${task.path} at step ${column.number}`),
    );
  }
}
