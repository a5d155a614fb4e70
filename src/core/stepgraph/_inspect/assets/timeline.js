// Every task as a row of a table, with a bar on a time axis. The axis spans the rows of one page.

const PAGE = 100,
  TICKS = 4;

// Time as a share of the width. A long stretch in which none of the tasks ran, such as a wait for a person, is squeezed.
class Axis {
  constructor(tasks) {
    const spans = busySpans(tasks),
      busy = Math.max(busySeconds(tasks), 1e-4);
    const most = busy / Math.max(8, spans.length);
    this.points = []; // [time, distance from the left]
    this.squeezed = [];
    let distance = 0;
    for (const [start, end] of spans) {
      const gap = this.points.length ? start - this.points.at(-1)[0] : 0;
      const squeeze = gap > Math.max(3 * most, 0.01);
      if (squeeze) this.squeezed.push([start - gap, start]);
      this.points.push([start, (distance += squeeze ? most : gap)], [end, (distance += end - start)]);
    }
    this.length = distance || 1;
  }

  // Interpolates one of the two coordinates of the points from the other.
  convert(known, from, to) {
    const at = clamp(
      this.points.findLastIndex((point) => point[from] <= known),
      0,
      this.points.length - 2,
    );
    const [low, high] = this.points.slice(at, at + 2);
    return (
      low[to] +
      ((high[to] - low[to]) * clamp(known - low[from], 0, high[from] - low[from])) / (high[from] - low[from] || 1)
    );
  }

  bar(className, start, end, title) {
    const [left, right] = [start, end].map((time) => (100 * this.convert(time, 0, 1)) / this.length);
    const bar = set(el("span", `bar ${className}`), { title: visible(title) });
    Object.assign(bar.style, { left: `${left}%`, width: `${right - left}%` });
    return bar;
  }

  ruler() {
    if (!this.points.length) return null;
    const since = (tick) => this.convert((this.length * tick) / TICKS, 1, 0) - this.points[0][0];
    const ticks = Array.from({ length: TICKS + 1 }, (_, tick) => el("span", "", tick ? duration(since(tick)) : "0"));
    return set(el("div", "ruler", ticks), { title: `From ${clock(this.points[0][0])}` });
  }

  // A task's attempts, and the waits between them.
  track({ attempts, status, column }) {
    const bars = attempts.map(({ started, seconds, status }, at) => {
      const ended = started + seconds,
        next = attempts[at + 1]?.started;
      const wait = next && this.bar("wait", ended, next, `Waited ${duration(next - ended)}`);
      return [wait, this.bar(STATUSES[status][1], started, ended, `${status} after ${duration(seconds)}`)];
    });
    const last = attempts.at(-1),
      waits = status === "paused" && column.source === "open";
    const cuts =
      this.squeezed.length <= 12
        ? this.squeezed.map(([start, end]) => this.bar("cut", start, end, `${duration(end - start)} left out`))
        : NONE;
    return el(
      "div",
      "track",
      cuts,
      waits && this.bar("wait", last.started + last.seconds, Infinity, "Still waiting"),
      bars,
    );
  }
}

// What tells a task from its siblings, and what became of it.
function taskDetail(task) {
  const [question] = ownQuestions(task).slice(-1),
    [error] = task.errors.slice(-1);
  const waited = task.ended - task.started - task.seconds;
  return [
    task.argument !== undefined && el("bdi", "literal", marked(preview(task.argument, 60))),
    question && el("bdi", "literal", marked(preview(question.value, 60))),
    error && el("bdi", "literal error", foldedText(error, 120, 0)),
    task.attempts.length > 1 &&
      dim(counted(task.attempts.length, "attempt"), waited >= 0.001 && `, ${duration(waited)} waiting`),
  ];
}

const ORDERS = {
  Task: (a, b) => a.path.localeCompare(b.path) || (a.index ?? 0) - (b.index ?? 0),
  Status: (a, b) => concern(a) - concern(b),
  Time: (a, b) => b.seconds - a.seconds,
  Step: () => 0,
};

class Timeline {
  title = "Timeline";
  pane = byId("timeline");
  order = "Step";
  reversed = false;
  only = null; // the column and node of one cell, if only its tasks are listed

  constructor(view) {
    this.view = view;
  }

  tasks() {
    const { scope } = this.view.chosen.column;
    if (this.only?.column.scope !== scope) this.only = null;
    const tasks = this.only ? this.only.column.tasks.get(this.only.node) : scope.tasks;
    return search.pattern ? tasks.filter(taskMatches) : tasks;
  }

  count() {
    return this.tasks().length;
  }

  render(page = 0) {
    const tasks = this.tasks().toSorted(ORDERS[this.order]);
    if (this.reversed) tasks.reverse();
    this.listed = tasks.slice(page * PAGE, (page + 1) * PAGE);
    const axis = new Axis(this.listed),
      pages = Array.from({ length: Math.ceil(tasks.length / PAGE) }, (_, at) => at);
    const range = (at) => `Tasks ${at * PAGE + 1} to ${Math.min(tasks.length, (at + 1) * PAGE)} of ${tasks.length}`;
    const widen = () => ((this.only = null), this.view.render());
    const toolbar = el(
      "div",
      "toolbar",
      pages.length > 1
        ? picker("Page", pages, range, page, (at) => this.render(at))
        : dim(counted(tasks.length, "task")),
      this.only && link(`Only ${this.only.node} at step ${this.only.column.step} ×`, widen),
      el(
        "span",
        "dim key-to-bars",
        el("span", "bar wait"),
        "waiting",
        axis.squeezed.length > 0 && [el("span", "bar cut"), "idle time, shortened"],
      ),
    );
    const head = el(
      "tr",
      "",
      ["Task", "Step", "Status", "Time"].map((name) => this.heading(name)),
      el("th", "axis", axis.ruler()),
    );
    this.body = el(
      "tbody",
      "",
      this.listed.map((task) => this.row(task, axis)),
    );
    fill(this.pane, toolbar, el("div", "scrolls", el("table", "", el("thead", "", head), this.body)));
    this.follow();
  }

  follow() {
    this.listed.forEach((task, at) =>
      this.body.children[at].classList.toggle("crossed", task === this.view.chosen.task),
    );
  }

  heading(name) {
    const sort = () => {
      [this.order, this.reversed] = [name, this.order === name && !this.reversed];
      this.render();
      this.pane.querySelector("[aria-sort] button").focus();
    };
    const descends = this.reversed !== (name === "Time");
    return set(
      el("th", "", link(name, sort, "sort")),
      name === this.order ? { "aria-sort": descends ? "descending" : "ascending" } : {},
    );
  }

  row(task, axis) {
    const title = [task.outer && dim(`${task.outer.fullTitle} › `), task.title];
    const row = el(
      "tr",
      "",
      el("td", "name", taskLink(this.view, task, title), el("div", "detail", taskDetail(task))),
      el("td", "dim place", task.column.place),
      el("td", "", statusChip(task)),
      el("td", "time", task.attempts.length > 0 && duration(task.seconds)),
      el("td", "axis", axis.track(task)),
    );
    row.addEventListener("click", () => this.view.showTask(task));
    return row;
  }
}
