// The summary at the top of the page, and the list of events: questions, errors, endings and forks, in order of time.

const MOST_LINES = 3;
const tip = root.columns.at(-1);

// The unfinished tasks of a step, or of the subgraphs that hold it up.
function unfinished(column) {
  return column.all
    .filter((task) => ["failed", "paused", "due", "stopped"].includes(task.status))
    .flatMap((task) => {
      const inner = task.entries
        .map((entry) => entry.call.at(-1))
        .filter((last) => last.source === "open")
        .flatMap(unfinished);
      return inner.length ? inner : task.calls.some((call) => call.status === task.status) ? NONE : [task];
    });
}

// Why the latest run stopped at a step, unless a task has been tried since.
const endingAt = (column) => column.endings.findLast(({ time }) => !column.all.some((task) => task.ended > time));

function standing() {
  const stuck = tip.source === "open" ? unfinished(tip) : NONE,
    ending = endingAt(tip);
  const having = (status) => stuck.find((task) => task.status === status);
  const inner = stuck.map((task) => endingAt(task.column)).find(Boolean);
  const failure = having("failed") ?? tip.planned.find((task) => task.status === "failed");
  if (trace.status === "running") return ["running", `A run held the thread when this page was made, at ${tip.place}.`];
  if (trace.problem) return ["failed", `It was ${trace.problem}.`];
  if (ending) return ["stopped", `${ending.text}.`];
  if (failure) return ["failed", `${failure.fullTitle} failed at ${failure.column.place}.`];
  if (inner) return ["stopped", `In a subgraph: ${inner.text}.`];
  if (trace.status === "stalled")
    return ["stalled", `Its run was cut short at ${tip.place}. recover() will go on with it.`];
  if (having("paused")) return ["paused", `${having("paused").fullTitle} paused at ${having("paused").column.place}.`];
  if (tip.source === "open")
    return ["unfinished", `Step ${tip.step} has not been applied, and no cause is stored. The run may still be going.`];
  return ["finished", `Nothing was left to run after step ${tip.step - 1}.`];
}

const line = (...parts) => el("li", "", parts);
const quoted = (value) => el("bdi", "literal", preview(value, 70));
const clippedError = (error) =>
  el("bdi", "literal", error.slice(0, letterStart(error, 110)), error.length > 110 && "…");

function waits(view) {
  const stuck = tip.source === "open" ? unfinished(tip) : NONE;
  const open = (task) =>
    task.status === "paused" ? task.questions.filter(({ answer }) => answer === undefined) : NONE;
  const joins = root.nodes
    .filter((node) => root.waits(node, tip))
    .map((node) => {
      const lacking = root.reason(node, tip).triggers.flatMap((trigger) => trigger.waiting_for);
      return line(
        link(node, () => view.show(tip, "node", node)),
        lacking.length ? ` waits for ${lacking.join(", ")}` : " is held back",
      );
    });
  const due = Map.groupBy(
    stuck.filter((task) => !open(task).length),
    (task) => task.path,
  );
  return [
    ...stuck.flatMap((task) =>
      open(task).map(({ value, expires }) =>
        line(
          taskLink(view, task, task.fullTitle),
          " needs an answer to ",
          quoted(value),
          expires && ` by ${clock(expires)}`,
        ),
      ),
    ),
    ...joins,
    ...[...due.values()].map((tasks) =>
      line(
        taskLink(view, tasks[0]),
        tasks.length > 1 && ` and ${tasks.length - 1} more`,
        trace.status === "running" ? " to finish" : " will run on a resume",
      ),
    ),
  ];
}

const FATES = { ran: "then succeeded", handled: "handled", updated: "then updated", paused: "then paused" };

// Those that stand first, then the latest. Each is a function, as only a few are shown.
function failures(view) {
  const ofTask = (task) => {
    const fate = [task.errors.length > 1 && `${task.errors.length} times`, FATES[task.status]].filter(Boolean);
    const title = taskLink(view, task, task.fullTitle);
    return line(title, fate.length > 0 && dim(` (${fate.join(", ")})`), " ", clippedError(task.errors.at(-1)));
  };
  const ofRun = (column) =>
    line(
      "The recursion limit, at ",
      link(column.place, () => view.show(column, "step")),
    );
  const limited = root.columns.filter((column) => column.endings.some(({ kind }) => kind === "limit")).reverse();
  const failed = root.tasks.filter((task) => task.errors.length && ownErrors(task).length).reverse();
  failed.sort((a, b) => concern(a) - concern(b));
  return [...limited.map((column) => () => ofRun(column)), ...failed.map((task) => () => ofTask(task))];
}

// A task's time is counted in the innermost one. Tasks that ran side by side count once.
function spending(view) {
  const timed = root.tasks.filter((task) => task.attempts.length);
  const own = (task) => Math.max(0, task.seconds - busySeconds(task.inner));
  const byNode = [...Map.groupBy(timed, (task) => task.path)].map(([path, tasks]) => {
    const seconds = Math.min(
      busySeconds(tasks),
      tasks.reduce((sum, task) => sum + own(task), 0),
    );
    return { path, tasks, seconds, slowest: tasks.reduce((a, b) => (b.seconds > a.seconds ? b : a)) };
  });
  const busy = busySeconds(timed);
  const fromStartToEnd = ({ started, ended }) => ({ attempts: [{ started, seconds: ended - started }] });
  const waited = busySeconds(timed.map(fromStartToEnd)) - busy;
  const lines = byNode
    .sort((a, b) => b.seconds - a.seconds)
    .slice(0, MOST_LINES)
    .map(({ path, tasks, seconds, slowest }) => {
      const share = el("span", "share");
      share.style.setProperty("--share", `${(100 * seconds) / (busy || 1)}%`);
      const of =
        tasks.length > 1 &&
        dim(
          ` ×${tasks.length}, slowest ${slowest.index === undefined ? "" : `#${slowest.index} `}${duration(slowest.seconds)}`,
        );
      return line(share, `${duration(seconds)} `, taskLink(view, slowest, path), of);
    });
  return [
    timed.length > 0 && `${duration(busy)} in nodes${waited >= 0.001 ? `, ${duration(waited)} waiting` : ""}`,
    lines,
  ];
}

function summary(view) {
  const box = (id, title, aside, lines, none, tab = view.events) => {
    const more =
      lines.length > MOST_LINES && line(link(`and ${lines.length - MOST_LINES} more`, () => view.open(tip, tab)));
    const shown = lines.slice(0, MOST_LINES).map((one) => (one instanceof Node ? one : one()));
    return set(
      el(
        "section",
        "",
        el("header", "", el("h3", "", title), aside),
        el("ul", "", lines.length ? [shown, more] : line(dim(none))),
      ),
      { id },
    );
  };
  const [status, sentence] = standing(),
    [total, shares] = spending(view);
  const steps = root.columns.filter((column) => ["loop", "update"].includes(column.source)).length;
  const counts = [
    manyTurns && counted(tip.turn, "turn"),
    counted(steps, "step"),
    root.branches.length > 1 && counted(root.branches.length, "branch", "branches"),
  ];
  return [
    box("stands", "Thread", chip(status, status), [line(sentence), line(dim(counts.filter(Boolean).join(", ")))]),
    box("waits", "Waits for", null, waits(view), "Nothing.", view.timeline),
    box("failures", "Failed", null, failures(view), "Nothing."),
    box("spending", "Time", dim(total), shares, "No times are stored."),
  ];
}

class Events {
  title = "Events";
  pane = byId("events");

  constructor(view) {
    this.view = view;
  }

  // Each has a time, says whether the search finds it, and can show itself.
  list() {
    const { view } = this,
      { scope } = view.chosen.column;
    const event = (kind, words, title, ...body) => card(el("span", "asides", chip(words, kind), title), null, body);
    const ofTask = (task) => {
      // A task that a fork took over began before that branch did.
      const time = Math.max(task.started, task.column.outermost.branch.first.time);
      const title = () => [taskLink(view, task, task.fullTitle), dim(task.column.place)];
      const argument = () => task.argument !== undefined && labelled("argument", showValue(task.argument, 2));
      const asked = ownQuestions(task).map((question) => ({
        time,
        found: itemMatches({ question }),
        show: () => event("paused", "question", title(), showQuestion(question, task)),
      }));
      const failed = {
        time,
        found: taskMatches(task),
        show: () => event("failed", "error", title(), argument(), showAttempts(task)),
      };
      return ownErrors(task).length ? [failed, ...asked] : asked;
    };
    const ofEnding = (column) =>
      column.endings.map(({ time, kind, text }) => ({
        time,
        found: search.inText(text),
        show: () =>
          event(
            "paused",
            kind,
            link(column.place, () => view.show(column, "step")),
            el("div", "line remark", `${text}.`),
          ),
      }));
    const ofBranch = (branch) => ({
      time: branch.first.time,
      found: search.inText(branchName(branch)),
      show: () => {
        const edits = scope.state.map(
          (name) =>
            branch.first.changes.has(name) &&
            labelled(name, el("div", "", showEdits(branch.first.changes.get(name).edits ?? NONE))),
        );
        return event(
          "fork",
          "fork",
          link(branchName(branch), () => view.show(branch.first, "step")),
          edits,
        );
      },
    });
    const columns = [...scope.columns, ...scope.tasks.flatMap((task) => task.entries.flatMap((entry) => entry.call))];
    const eventful = scope.tasks.filter((task) => task.errors.length || task.questions.length);
    const events = [
      ...scope.branches.slice(1).map(ofBranch),
      ...eventful.flatMap(ofTask),
      ...columns.flatMap(ofEnding),
    ];
    return events.filter(({ found }) => found || !search.pattern).sort((a, b) => a.time - b.time);
  }

  count() {
    return this.list().length;
  }

  render() {
    const events = this.list();
    const none =
      !events.length && !search.pattern && el("p", "dim", "Nothing was asked, nothing failed, and there is no fork.");
    fill(
      this.pane,
      set(
        el(
          "div",
          "scrolls turns",
          none,
          folded(events, ({ show }) => show(), { head: 50, tail: 20, noun: "event" }),
        ),
        { tabindex: 0 },
      ),
    );
  }

  follow() {}
}
