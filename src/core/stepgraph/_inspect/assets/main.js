// Ties the page together: what is chosen, which tab shows it, and the search.
// A tab has a title and a pane. It can count() what the search finds, render() itself, and follow() the choice.

// As in "agent › tools #2, turn 3, step 8".
function callName(entry) {
  const { caller, scope } = entry;
  if (!scope.ns) return "Main graph";
  if (!caller) return `${scope.path.join(" › ")}, ${clock(entry.time)}`;
  const nth = caller.entries.length > 1 ? `, call ${caller.entries.indexOf(entry) + 1}` : "";
  return `${entry.callerTitle}, ${caller.column.place}${nth}`;
}

// The cell that most needs a look among some columns: one that is stuck, or else the last that ran.
function likelyCell(columns) {
  const last = columns.at(-1),
    { scope } = last;
  const stuck = last.planned.toSorted((a, b) => concern(a) - concern(b)).find((task) => task.status !== "ran");
  const name = stuck?.node ?? scope.nodes.find((node) => scope.waits(node, last));
  if (name) return { column: last, kind: "node", name };
  const column = columns.findLast((one) => one.planned.length);
  return column ? { column, kind: "node", name: column.planned.at(-1).node } : { column: last, kind: "step", name: "" };
}

class View {
  // The first column of each call of a subgraph, in order of time.
  calls = [
    root.columns[0],
    ...scopes
      .slice(1)
      .flatMap((scope) => scope.columns.filter((column) => column.call[0] === column))
      .sort((a, b) => a.time - b.time),
  ];
  conversation = new Conversation(this);
  grid = new Grid(this);
  timeline = new Timeline(this);
  events = new Events(this);
  tab = null;

  // The tabs show the scope of `chosen`. It has a column, and the kind and name of a row.
  choose(chosen, tab = this.tab) {
    const moved = chosen.column.scope !== this.chosen?.column.scope || tab !== this.tab;
    [this.chosen, this.tab] = [chosen, tab];
    moved ? this.render() : tab.follow();
    this.drawTrail();
    this.drawPanel(chosen);
  }

  drawPanel(what) {
    fill(byId("panel"), describe(this, what));
    byId("panel").scrollTop = 0;
  }

  // Goes to a cell of the grid.
  show(column, kind, name = "") {
    this.find("");
    this.choose({ column, kind, name }, this.grid);
    this.grid.element.focus({ preventScroll: true });
  }

  // Describes a task, and leaves the tab where it is. The grid goes to the task's cell.
  showTask(task) {
    const chosen = { column: task.column, kind: "node", name: task.row, task };
    if (this.tab === this.grid) this.choose(chosen);
    else {
      this.chosen = { ...this.chosen, task };
      this.tab.follow();
      this.drawPanel(chosen);
    }
    byId("panel").scrollIntoView({ block: "nearest" });
  }

  showCall(entry) {
    const { column, kind, name } = likelyCell(entry.scope.ns ? entry.call : root.columns);
    this.show(column, kind, name);
  }

  // Goes to the end of a branch.
  open(last, tab = this.tab) {
    const likely = likelyCell(last.lineage.filter((column) => column.branch === last.branch));
    this.choose(likely, tab);
  }

  listTasks(column, node) {
    this.find("");
    this.timeline.only = { column, node };
    this.choose({ column, kind: "node", name: node }, this.timeline);
    this.render();
  }

  // If the search finds nothing in this tab, it moves to one where it does.
  find(words) {
    if (words.trim() === search.words) return;
    if (!words) byId("search").value = "";
    search.set(words);
    if (search.pattern && !this.tab.count()) this.tab = this.tabs.find((tab) => tab.count()) ?? this.tab;
    this.render();
  }

  get tabs() {
    return [!this.conversation.empty && this.conversation, this.grid, this.timeline, this.events].filter(Boolean);
  }

  render() {
    const { tabs } = this;
    if (!tabs.includes(this.tab)) this.tab = this.grid;
    const button = (tab) => {
      const count = search.pattern || tab === this.events ? tab.count() : null;
      const select = () => {
        this.choose(this.chosen, tab);
        byId("tabs").querySelector('[aria-selected="true"]').focus();
      };
      return set(link([tab.title, count !== null && chip(String(count))], select, "tab"), {
        role: "tab",
        "aria-selected": tab === this.tab,
      });
    };
    fill(byId("tabs"), tabs.map(button));
    for (const tab of [this.conversation, this.grid, this.timeline, this.events]) tab.pane.hidden = tab !== this.tab;
    const where = tabs.some((tab) => search.pattern && tab.count())
      ? " in this tab"
      : this.chosen.column.scope.ns
        ? " in this subgraph"
        : "";
    fill(byId("nothing"), search.pattern && !this.tab.count() && `Nothing${where} matches “${search.words}”.`);
    this.tab.render();
  }

  // The list of calls, and the way back from a subgraph to the cell that called it.
  drawTrail() {
    const { column } = this.chosen,
      { caller } = column;
    const back = () => {
      this.show(caller.column, "node", caller.row);
      if (caller.column.all.length > 1) this.showTask(caller);
    };
    fill(byId("back"), caller && link(`← Back to ${caller.title} at ${caller.column.place}`, back));
    byId("calls").firstChild.selectedIndex = column.scope.ns ? this.calls.indexOf(column.call[0]) : 0;
  }

  start() {
    const goTo = (entry) => this.choose(likelyCell(entry.scope.ns ? entry.call : root.columns));
    fill(byId("calls"), picker("Graph or subgraph", this.calls, callName, null, goTo));
    byId("calls").hidden = this.calls.length < 2;
    fill(byId("summary"), summary(this));
    const [ns, checkpoint] = trace.opens ?? NONE;
    const asked = scopes.find((scope) => scope.ns === ns)?.columns.find((column) => column.checkpoint === checkpoint);
    if (asked) return this.show(asked, "step");
    this.chosen = likelyCell(root.columns);
    this.choose(this.chosen, this.tabs[0]);
    if (this.tab === this.grid) this.grid.element.focus({ preventScroll: true });
  }
}

const view = new View();
document.title = `${trace.thread} - stepgraph trace`;
fill(byId("graph"), trace.graph);
fill(byId("thread"), `thread ${trace.thread}`);
view.start();

byId("search").addEventListener("input", ({ target }) => view.find(target.value));
byId("search").addEventListener("keydown", ({ key }) => key === "Enter" && view.tab === view.grid && view.grid.next());
byId("panel").addEventListener(
  "keydown",
  ({ key }) => key === "Escape" && view.tab.pane.querySelector("[tabindex], button").focus(),
);
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("search").select();
});
document.body.removeAttribute("aria-busy");
