// The grid of steps against nodes and channels. Only the cells in view exist, so its size costs nothing.

const COLUMN = 64,
  ROW = 30,
  LINE = 18,
  HEAD = 44,
  SPARE = 3,
  MOST_BARS = 240;

function nodeCell(column, node) {
  const tasks = column.tasks.get(node);
  const reason = column.scope.reason(node, column);
  if (!OUTCOMES.includes(reason?.kind)) {
    const waits = column.scope.waits(node, column);
    return [waits ? "waiting" : "did not run", el("div", "cell", waits && el("span", "mark waiting"))];
  }
  let text = reason.kind;
  if (text === "replaced") text = tasks ? "dropped" : "updated";
  if (text === "ran")
    text = tasks.length > 1 ? `×${tasks.length}` : tasks[0].attempts.length ? duration(tasks[0].seconds) : "ran";
  const had = (what) => reason.kind === "ran" && tasks.some((task) => task[what].length);
  const past = had("errors") ? "once-failed" : had("questions") ? "once-paused" : "";
  return [reason.kind, el("div", "cell", el("span", `mark ${reason.kind} ${past}`, text))];
}

function channelCell(column, name) {
  const change = column.changes.get(name);
  const holds = (at) => ["available", "partial"].some((key) => column.scope.inherited("changes", name, at)?.[key]);
  const mark = change && el("span", `mark ${changeKind(change)}`, `v${change.version}`);
  const cell = el("div", `cell ${holds(column.parent) ? "from" : ""} ${holds(column) ? "onward" : ""}`, mark);
  return [change ? `version ${change.version}, ${changeVerb(change)}` : "unchanged", cell];
}

function stepCell(column) {
  const { step, source, forks, parent } = column;
  if (source === "end") return [source, el("div", "cell", source)];
  const note =
    forks && parent
      ? `${column.cause[0]} at ${parent.step}`
      : (column.endings.at(-1)?.kind ?? (source === "loop" ? "" : source));
  const cell = el("div", `cell ${forks ? "fork" : source}`, String(step), note && el("small", "", note));
  return [forks ? branchName(column.branch) : note, set(cell, { title: branchName(column.branch) })];
}

const CELLS = { node: nodeCell, channel: channelCell, step: stepCell };

function cellMatches(column, { kind, name }) {
  if (!search.pattern || kind === "step") return false;
  if (kind === "node") return column.tasks.get(name)?.some(taskMatches) ?? false;
  return column.changes.get(name)?.edits?.some((edit) => search.inEdit(edit)) ?? false;
}

// The errors, pauses, forks and endings of a scope, in order.
function eventsOf(scope) {
  return scope.columns.flatMap((column) => {
    const events = column.forks || column.source === "fork" ? [{ kind: "fork", column }] : [];
    for (const [node, tasks] of column.tasks) {
      if (tasks.some((task) => task.errors.length)) events.push({ kind: "failed", column, node });
      else if (tasks.some((task) => task.questions.length || ["due", "paused"].includes(task.status)))
        events.push({ kind: "paused", column, node });
    }
    return events.length || !column.endings.length ? events : [{ kind: "paused", column }];
  });
}

class Grid {
  title = "Steps";
  pane = byId("steps");
  element = byId("grid");

  constructor(view) {
    this.view = view;
    this.listen();
  }

  get scope() {
    return this.view.chosen.column.scope;
  }

  get index() {
    return this.view.chosen.column.index;
  }

  // With a search, the rows that it finds by their names or in one of their cells.
  groups() {
    const { nodes, state, triggers, columns } = this.scope;
    const found = (row) =>
      !search.pattern || search.inText(row.title) || columns.some((column) => cellMatches(column, row));
    return [
      ["Nodes", "node", nodes],
      ["State", "channel", state],
      ["Triggers", "channel", triggers],
    ]
      .map(([title, kind, names]) => [
        title,
        names.map((name) => ({ kind, name, title: kind === "node" ? named(name) : name })).filter(found),
      ])
      .filter(([, rows]) => rows.length);
  }

  count() {
    return this.groups().reduce((sum, [, rows]) => sum + rows.length, 0);
  }

  render() {
    this.events = eventsOf(this.scope);
    byId("next").hidden = !this.events.length && !search.pattern;
    byId("next").textContent = search.pattern ? "Next match" : "Next event";
    this.drawBars();
    this.layOut();
    this.follow();
  }

  drawBars() {
    const { columns } = this.scope;
    const count = Math.min(columns.length, MOST_BARS);
    const bars = Array.from({ length: count }, () => ({ seconds: 0, kind: "ran" }));
    const barOf = (column) => bars[Math.floor((column.index * count) / columns.length)];
    for (const column of columns) barOf(column).seconds = Math.max(barOf(column).seconds, column.seconds);
    for (const { kind, column } of this.events) if (barOf(column).kind !== "failed") barOf(column).kind = kind;
    const longest = Math.max(...bars.map((bar) => bar.seconds), 0.001);
    fill(
      byId("bars"),
      bars.map((bar) => el("div", bar.kind)),
    );
    bars.forEach((bar, at) => (byId("bars").children[at].style.height = `${(100 * bar.seconds) / longest}%`));
  }

  // A name that is wider than the labels may be wraps, and its row grows.
  layOut() {
    const PADDING = 30,
      { columns } = this.scope;
    this.rows = [
      { kind: "step", name: "", title: "" },
      ...this.groups().flatMap(([title, rows]) => [{ kind: "group", title }, ...rows]),
    ];
    const ruler = document.createElement("canvas").getContext("2d");
    ruler.font = `700 12.5px ${getComputedStyle(document.body).getPropertyValue("--mono")}`;
    const widths = this.rows.map((row) => ruler.measureText(visible(row.title)).width);
    const widest = widths.reduce((most, width) => Math.max(most, width));
    this.label = Math.ceil(Math.min(clamp(widest + PADDING, 140, 340), this.element.clientWidth * 0.4));
    let top = 0;
    this.rows.forEach((row, at) => {
      const room = this.label - PADDING,
        lines = widths[at] <= room ? 1 : Math.ceil(widths[at] / Math.max(room - LINE, LINE));
      Object.assign(row, { top, height: at ? ROW + (lines - 1) * LINE : HEAD });
      top += row.height;
    });
    const sizes = { label: this.label, column: COLUMN, span: columns.length * COLUMN };
    for (const [name, size] of Object.entries(sizes)) this.pane.style.setProperty(`--${name}`, `${size}px`);
    Object.assign(byId("sheet").style, { width: `${this.label + sizes.span}px`, height: `${top}px` });
    set(this.element, { "aria-rowcount": this.rows.length, "aria-colcount": columns.length + 1 });
  }

  // Scrolls to what is chosen.
  follow() {
    const { kind, name } = this.view.chosen,
      grid = this.element;
    this.row = Math.max(
      0,
      this.rows.findIndex((row) => row.kind === kind && row.name === name),
    );
    const left = this.index * COLUMN,
      { top, height } = this.rows[this.row];
    grid.scrollLeft = clamp(grid.scrollLeft, left + COLUMN + this.label - grid.clientWidth, left);
    if (this.row) grid.scrollTop = clamp(grid.scrollTop, top + height - grid.clientHeight, top - HEAD - ROW);
    this.draw();
  }

  choose(row, index) {
    const { kind, name } = this.rows[row],
      { columns } = this.scope;
    this.view.choose({ column: columns[clamp(index, 0, columns.length - 1)], kind, name });
  }

  move(by) {
    const row = clamp(this.row + by, 0, this.rows.length - 1);
    this.choose(this.rows[row].kind === "group" ? row + Math.sign(by) : row, this.index);
  }

  // Goes to the next cell that the search finds or, with no search, to the next event.
  next() {
    const rowOf = (node) => (node ? this.rows.findIndex((row) => row.kind === "node" && row.name === node) : 0);
    const stops = search.pattern
      ? this.scope.columns.flatMap((column) =>
          this.rows.flatMap((row, at) => (row.name && cellMatches(column, row) ? [[at, column.index]] : NONE)),
        )
      : this.events.map(({ node, column }) => [rowOf(node), column.index]);
    const at = stops.findIndex(([row, index]) => row === this.row && index === this.index);
    const stop = (at < 0 ? stops.find(([, index]) => index >= this.index) : stops[at + 1]) ?? stops[0];
    if (stop) this.choose(...stop);
  }

  // The chosen cell is drawn even when it is out of view, as the grid's focus refers to it.
  draw() {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.element,
      { columns } = this.scope;
    const first = Math.max(0, Math.floor(scrollLeft / COLUMN) - SPARE);
    const near = columns.slice(first, first + Math.ceil(clientWidth / COLUMN) + 2 * SPARE);
    const drawn = [...new Set([...near, this.view.chosen.column])].sort((a, b) => a.index - b.index);
    const inView = ({ top, height }) =>
      top + height > scrollTop - SPARE * ROW && top < scrollTop + clientHeight + SPARE * ROW;
    fill(
      byId("sheet"),
      this.rows.map((row, at) => (!at || at === this.row || inView(row)) && this.drawRow(at, drawn)),
    );
    this.element.setAttribute("aria-activedescendant", `cell-${this.row}-${this.index}`);
    const span = columns.length * COLUMN,
      share = (clientWidth - this.label) / span;
    byId("window").hidden = share > 0.95;
    Object.assign(byId("window").style, { left: `${(100 * scrollLeft) / span}%`, width: `${100 * share}%` });
  }

  drawRow(at, columns) {
    const row = this.rows[at];
    const kind = row.kind === "group" ? "group" : at === this.row ? "crossed" : "";
    const label = set(el("div", `label ${kind}`, row.title || "Step"), { role: "rowheader", "aria-colindex": 1 });
    const line = set(el("div", `row ${{ step: "head", group: "band" }[row.kind] ?? ""}`, label), {
      role: "row",
      "aria-rowindex": at + 1,
    });
    Object.assign(line.style, { top: `${row.top}px`, height: `${row.height}px` });
    for (const column of row.kind === "group" ? NONE : columns) {
      const { step, index } = column;
      const [what, cell] = CELLS[row.kind](column, row.name);
      const branches = index > 0 && column.parent?.index !== index - 1;
      const classes = {
        branches,
        gap: column.missing,
        found: cellMatches(column, row),
        crossed: at === this.row || index === this.index,
      };
      for (const [name, on] of Object.entries(classes)) cell.classList.toggle(name, Boolean(on));
      cell.style.left = `${this.label + index * COLUMN}px`;
      set(cell, {
        id: `cell-${at}-${index}`,
        role: at ? "gridcell" : "columnheader",
        "aria-colindex": index + 2,
        "aria-selected": at === this.row && index === this.index,
        "aria-label": [row.title, `step ${step}`, what].filter(Boolean).join(", "),
      });
      line.append(cell);
    }
    return line;
  }

  listen() {
    const grid = this.element,
      overview = byId("overview");
    const page = () => Math.max(1, Math.floor((grid.clientWidth - this.label) / COLUMN) - 1);
    const keys = {
      ArrowUp: () => this.move(-1),
      ArrowDown: () => this.move(1),
      ArrowLeft: () => this.choose(this.row, this.index - 1),
      ArrowRight: () => this.choose(this.row, this.index + 1),
      PageUp: () => this.choose(this.row, this.index - page()),
      PageDown: () => this.choose(this.row, this.index + page()),
      Home: () => this.choose(this.row, 0),
      End: () => this.choose(this.row, Infinity),
      Enter: () => byId("panel").focus(),
      n: () => this.next(),
    };
    grid.addEventListener("keydown", (event) => {
      if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      keys[event.key]();
    });
    grid.addEventListener("click", (event) => {
      const cell = event.target.closest(".cell");
      if (cell) this.choose(...cell.id.split("-").slice(1).map(Number));
    });
    grid.addEventListener("scroll", () => this.pane.hidden || this.draw());
    for (const name of ["pointerdown", "pointermove"]) {
      overview.addEventListener(name, (event) => {
        const { left, width } = overview.getBoundingClientRect();
        if (event.buttons)
          this.choose(this.row, Math.floor(((event.clientX - left) / width) * this.scope.columns.length));
      });
    }
    byId("jump").addEventListener("keydown", ({ key, target }) => {
      if (key !== "Enter" || target.value === "") return;
      const away = this.scope.columns.map((column) => Math.abs(column.step - target.valueAsNumber));
      this.choose(this.row, away.lastIndexOf(away.reduce((least, one) => Math.min(least, one))));
      grid.focus();
    });
    byId("next").addEventListener("click", () => this.next());
    addEventListener("resize", () => this.pane.hidden || this.render());
  }
}
