// The grid of steps against nodes and channels. Only the cells in view exist, so its size costs nothing.

const COLUMN = 64, ROW = 30, HEAD = 44, SPARE = 3, MOST_BARS = 240;
const byId = (id) => document.getElementById(id);
const grid = byId("grid"), sheet = byId("sheet"), overview = byId("overview");
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function nodeCell(scope, node, index) {
  const task = scope.columns[index].tasks.get(node);
  const reason = scope.reason(node, index);
  if (!OUTCOMES[reason?.kind]) {
    const waits = ["waiting", "held"].includes(reason?.kind) && reason.triggers.some((t) => t.writes.length && t.version > t.seen);
    return [waits ? "waiting" : "did not run", el("div", "cell", waits && el("span", "mark waiting"))];
  }
  let text = reason.kind;
  if (text === "replaced") text = task ? "dropped" : "updated";
  if (text === "ran") text = task.count > 1 ? `×${task.count}` : task.seconds === null ? "ran" : duration(task.seconds);
  const past = reason.kind !== "ran" ? "" : task.handled ? "once-failed" : task.asked ? "once-paused" : "";
  return [reason.kind, el("div", "cell", el("span", `mark ${reason.kind} ${past}`, text))];
}

function channelCell(scope, name, index) {
  const column = scope.columns[index];
  const change = column.changes.get(name);
  const holds = (at) => ["available", "partial"].some((key) => scope.inherited("changes", name, at)?.[key]);
  const mark = change && el("span", `mark ${changeKind(change)}`, `v${change.version}`);
  const cell = el("div", `cell ${holds(column.parent) ? "from" : ""} ${holds(index) ? "onward" : ""}`, mark);
  return [change ? `version ${change.version}, ${changeVerb(change)}` : "unchanged", cell];
}

function stepCell(scope, _, index) {
  const { step, source, branches, parent } = scope.columns[index];
  const note = branches && parent !== null ? `fork of ${scope.columns[parent].step}` : source === "loop" ? "" : source;
  if (source === "end") return [source, el("div", "cell", source)];
  return [note, el("div", `cell ${branches ? "fork" : source}`, String(step), note && el("small", "", note))];
}

const CELLS = { node: nodeCell, channel: channelCell, step: stepCell };

class View {
  scopes = new Map(trace.scopes.map((scope) => [scope.ns, scope]));

  hasScope(ns) {
    return this.scopes.has(ns);
  }

  open(ns) {
    this.scope = new Scope(this.scopes.get(ns));
    byId("scope").selectedIndex = [...this.scopes.keys()].indexOf(ns);
    byId("filter").value = "";
    this.summarise();
    this.layOut();
    const { columns, events, nodes } = this.scope;
    const last = columns.length - 1;
    const stuck = events.findLast((event) => event.node && event.index === last);
    const waiting = nodes.find((node) => nodeCell(this.scope, node, last)[0] === "waiting");
    const index = stuck || waiting ? last : Math.max(0, columns.findLastIndex((column) => column.tasks.size));
    const node = stuck?.node ?? waiting ?? [...columns[index].tasks.keys()].at(-1);
    this.reveal(node ? "node" : "step", node ?? "", index);
  }

  summarise() {
    const { columns, events } = this.scope;
    const last = columns.length - 1;
    const stands = events.filter((event) => event.node && event.index === last && columns[last].source === "open");
    const status = ["failed", "paused"].find((kind) => stands.some((event) => event.kind === kind));
    const fallback = columns[last].source === "open" ? "open" : "finished";
    const chips = [
      [status ?? fallback, status ?? fallback],
      [counted(columns.filter((column) => column.source !== "end").length, "step")],
      [`${duration(columns.reduce((sum, column) => sum + column.seconds, 0))} in nodes`],
    ];
    for (const [kind, noun] of [["failed", "error"], ["paused", "pause"], ["fork", "fork"]]) {
      const count = events.filter((event) => event.kind === kind).length;
      if (count) chips.push([counted(count, noun), kind]);
    }
    byId("facts").replaceChildren(...chips.map(([text, kind]) => el("li", `chip ${kind ?? ""}`, text)));
    byId("next").hidden = !events.length;
    const count = Math.min(columns.length, MOST_BARS);
    const barOf = (index) => Math.floor((index * count) / columns.length);
    const bars = Array.from({ length: count }, () => ({ seconds: 0, kind: "ran" }));
    columns.forEach(({ seconds }, index) => (bars[barOf(index)].seconds = Math.max(bars[barOf(index)].seconds, seconds)));
    for (const { kind, index } of events) if (bars[barOf(index)].kind !== "failed") bars[barOf(index)].kind = kind;
    const longest = Math.max(...bars.map((bar) => bar.seconds), 0.001);
    byId("bars").replaceChildren(...bars.map((bar) => el("div", bar.kind)));
    bars.forEach((bar, at) => (byId("bars").children[at].style.height = `${(100 * bar.seconds) / longest}%`));
  }

  layOut() {
    const { nodes, state, triggers, columns } = this.scope;
    const wanted = byId("filter").value.toLowerCase();
    this.rows = [{ kind: "step", name: "" }];
    for (const [title, kind, names] of [["Nodes", "node", nodes], ["State", "channel", state], ["Triggers", "channel", triggers]]) {
      const rows = names.map((name) => ({ kind, name, title: kind === "node" ? named(name) : name }));
      const kept = rows.filter((row) => row.title.toLowerCase().includes(wanted));
      if (kept.length) this.rows = this.rows.concat({ kind: "group", title }, kept);
    }
    const longest = [nodes, state, triggers].flat().reduce((most, name) => Math.max(most, name.length), 0);
    this.label = Math.round(Math.min(clamp(longest * 7.6 + 30, 140, 280), grid.clientWidth * 0.38));
    const sizes = { label: this.label, column: COLUMN, row: ROW, head: HEAD, span: columns.length * COLUMN };
    for (const [name, size] of Object.entries(sizes)) document.body.style.setProperty(`--${name}`, `${size}px`);
    sheet.style.width = `${this.label + sizes.span}px`;
    sheet.style.height = `${HEAD + (this.rows.length - 1) * ROW}px`;
    set(grid, { "aria-rowcount": this.rows.length, "aria-colcount": columns.length + 1 });
  }

  reveal(kind, name, index = this.index) {
    const find = () => this.rows.findIndex((row) => row.kind === kind && row.name === name);
    if (find() < 0) {
      byId("filter").value = "";
      this.layOut();
    }
    this.choose(Math.max(find(), 0), index);
    grid.focus({ preventScroll: true });
  }

  choose(row, index) {
    [this.row, this.index] = [row, clamp(index, 0, this.scope.columns.length - 1)];
    const left = this.index * COLUMN, top = (row - 1) * ROW;
    grid.scrollLeft = clamp(grid.scrollLeft, left + COLUMN + this.label - grid.clientWidth, left);
    if (row) grid.scrollTop = clamp(grid.scrollTop, top + ROW + HEAD - grid.clientHeight, top - ROW);
    byId("panel").replaceChildren(...describe(this, this.rows[row], this.index));
    this.draw();
  }

  move(by) {
    let row = clamp(this.row + by, 0, this.rows.length - 1);
    if (this.rows[row].kind === "group") row += Math.sign(by);
    this.choose(row, this.index);
  }

  nextEvent() {
    const { events } = this.scope;
    const at = events.findIndex((event) => event.index === this.index && (event.node ?? "") === this.rows[this.row].name);
    const event = (at < 0 ? events.find((event) => event.index >= this.index) : events[at + 1]) ?? events[0];
    if (event) this.reveal(event.node ? "node" : "step", event.node ?? "", event.index);
  }

  draw() {
    // The chosen cell is drawn even when it is out of view, as the grid's focus refers to it.
    const span = (offset, extent, size, count, ...always) => {
      const first = Math.max(0, Math.floor(offset / size) - SPARE);
      const length = Math.min(count - first, Math.ceil(extent / size) + 2 * SPARE);
      return [...new Set([...always, ...Array.from({ length }, (_, at) => first + at)])].sort((a, b) => a - b);
    };
    const total = this.scope.columns.length;
    const indexes = span(grid.scrollLeft, grid.clientWidth, COLUMN, total, this.index);
    const rows = span(grid.scrollTop, grid.clientHeight, ROW, this.rows.length, 0, this.row);
    sheet.replaceChildren(...rows.map((row) => this.drawRow(row, indexes)));
    grid.setAttribute("aria-activedescendant", `cell-${this.row}-${this.index}`);
    const share = (grid.clientWidth - this.label) / (total * COLUMN);
    byId("window").hidden = share > 0.95;
    Object.assign(byId("window").style, { left: `${(100 * grid.scrollLeft) / (total * COLUMN)}%`, width: `${100 * share}%` });
  }

  drawRow(at, indexes) {
    const row = this.rows[at];
    const kind = row.kind === "group" ? "group" : at === this.row ? "crossed" : "";
    const label = set(el("div", `label ${kind}`, row.title ?? "Step"), { role: "rowheader", "aria-colindex": 1 });
    label.title = label.textContent;
    const line = set(el("div", `row ${{ step: "head", group: "band" }[row.kind] ?? ""}`, label), { role: "row", "aria-rowindex": at + 1 });
    if (at) line.style.top = `${HEAD + (at - 1) * ROW}px`;
    for (const index of row.kind === "group" ? [] : indexes) {
      const { step, branches, missing } = this.scope.columns[index];
      const [what, cell] = CELLS[row.kind](this.scope, row.name, index);
      for (const [name, on] of Object.entries({ branches, gap: missing, crossed: at === this.row || index === this.index })) {
        cell.classList.toggle(name, Boolean(on));
      }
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
}

const view = new View();
const page = () => Math.max(1, Math.floor((grid.clientWidth - view.label) / COLUMN) - 1);
const KEYS = {
  ArrowUp: () => view.move(-1),
  ArrowDown: () => view.move(1),
  ArrowLeft: () => view.choose(view.row, view.index - 1),
  ArrowRight: () => view.choose(view.row, view.index + 1),
  PageUp: () => view.choose(view.row, view.index - page()),
  PageDown: () => view.choose(view.row, view.index + page()),
  Home: () => view.choose(view.row, 0),
  End: () => view.choose(view.row, Infinity),
  Enter: () => byId("panel").focus(),
  n: () => view.nextEvent(),
};

grid.addEventListener("keydown", (event) => {
  if (!Object.hasOwn(KEYS, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
});
grid.addEventListener("click", (event) => {
  const cell = event.target.closest(".cell");
  if (cell) view.choose(...cell.id.split("-").slice(1).map(Number));
});
grid.addEventListener("scroll", () => view.draw());
byId("panel").addEventListener("keydown", (event) => event.key === "Escape" && grid.focus());
for (const name of ["pointerdown", "pointermove"]) {
  overview.addEventListener(name, (event) => {
    const { left, width } = overview.getBoundingClientRect();
    if (event.buttons) view.choose(view.row, Math.floor(((event.clientX - left) / width) * view.scope.columns.length));
  });
}
byId("filter").addEventListener("input", () => {
  view.layOut();
  view.choose(view.rows.length > 2 ? 2 : 0, view.index);
});
byId("jump").addEventListener("keydown", ({ key, target }) => {
  if (key !== "Enter" || target.value === "") return;
  const away = view.scope.columns.map((column) => Math.abs(column.step - target.valueAsNumber));
  view.choose(view.row, away.lastIndexOf(away.reduce((least, one) => Math.min(least, one))));
  grid.focus();
});
byId("next").addEventListener("click", () => view.nextEvent());
byId("scope").addEventListener("change", ({ target }) => {
  view.open(trace.scopes[target.selectedIndex].ns);
  target.focus();
});
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
});
addEventListener("resize", () => {
  view.layOut();
  view.draw();
});

document.title = `${trace.thread} - stepgraph trace`;
byId("graph").textContent = visible(trace.graph);
byId("thread").textContent = visible(`thread ${trace.thread}`);
for (const { ns } of trace.scopes) {
  byId("scope").append(el("option", "", ns.replace(/:([0-9a-f]{4})[0-9a-f-]*/g, " ($1)").replaceAll("|", " › ") || "Main graph"));
}
byId("scope").hidden = trace.scopes.length < 2;
view.open(trace.scopes[0].ns);
