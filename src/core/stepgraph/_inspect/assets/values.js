// Shows values, messages and changes, and searches them. What is long is folded, and nothing is cut.

const search = {
  words: "",
  pattern: null,
  known: new Map(),

  set(words) {
    this.words = words.trim();
    // Accents may be stored apart from their letters, and a text in JSON may hold an escape in a letter's place.
    const escaped = this.words.replace(/[^\0-\x7f]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
    const forms = new Set([this.words.normalize("NFC"), this.words.normalize("NFD"), escaped]);
    const source = [...forms].map((form) => form.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")).join("|");
    this.pattern = this.words ? new RegExp(`(${source})`, "giu") : null;
    this.known = new Map();
  },

  inText(text) {
    return Boolean(this.pattern && text) && text.search(this.pattern) >= 0;
  },

  inValue(value) {
    if (!this.pattern || value === undefined) return false;
    if (!this.known.has(value)) {
      const found = ["text", "literal"].includes(kindOf(value))
        ? this.inText(textOf(value))
        : trace.values[value][2].some((part) => this.inValue(part));
      this.known.set(value, found);
    }
    return this.known.get(value);
  },

  inEdit([kind, path, value]) {
    if (kind === "text") return value.some(([sign, text]) => sign && this.inValue(text));
    return /^(added|removed)/.test(kind) && (this.inText(path) || this.inValue(value));
  },
};

const LETTERS = new Intl.Segmenter();

// The nearest place at or before this one that is not inside a letter or a joined emoji.
function letterStart(text, at) {
  const from = Math.max(0, at - 64);
  return at >= text.length
    ? text.length
    : from + LETTERS.segment(text.slice(from, at + 64)).containing(at - from).index;
}

// Users' own text keeps its own order, so it goes in whole, with what the search finds marked.
function marked(text) {
  const parts = search.pattern ? text.split(search.pattern) : [text];
  return parts.map((part, at) => (at % 2 ? el("mark", "", new Text(visible(part))) : new Text(visible(part))));
}

// The same, for a word, if one starts near.
function wordStart(text, at) {
  const word = /\s(\S*)$/.exec(text.slice(Math.max(0, at - 16), at));
  return word ? at - word[1].length : letterStart(text, at);
}

const NEAR = 80;
const MOST_HITS = 8;
const MOST_LINES_AT_AN_END = 8;

// The stretches of a text that show while it is folded, in order: its two ends, and what the search finds.
function unfoldedStretches(text, head, tail) {
  const first = text.slice(0, head).split("\n", MOST_LINES_AT_AN_END);
  const last = text.slice(Math.max(0, text.length - tail)).split("\n");
  const end = text.length - last.slice(-MOST_LINES_AT_AN_END).join("\n").length;
  const stretches = [[0, first.join("\n").length]];
  for (const { index, 0: hit } of search.pattern ? text.matchAll(search.pattern) : NONE) {
    if (stretches.push([Math.max(0, index - NEAR), index + hit.length + NEAR]) > MOST_HITS) break;
  }
  return [...stretches, [end, text.length]].sort((a, b) => a[0] - b[0]);
}

// A button stands for each long stretch that does not show.
function foldedText(text, head = 500, tail = 160) {
  const parts = [];
  let from = 0;
  let upTo = 0;
  for (const [low, high] of unfoldedStretches(text, head, tail)) {
    if (low - upTo > NEAR) {
      const [cut, resumes] = [wordStart(text, upTo), low < text.length ? wordStart(text, low) : low];
      const unfold = (button) => replaceKeepingFocus(button, [el("span", "", marked(text.slice(cut, resumes)))]);
      parts.push(marked(text.slice(from, cut)), link(counted(resumes - cut, "more character"), unfold, "more"));
      from = resumes;
    }
    upTo = Math.max(upTo, high);
  }
  return [parts, marked(text.slice(from))];
}

const prose = (text, className = "") => set(el("span", `prose ${className}`, foldedText(text)), { dir: "auto" });

// The start of a value on one line, for a table or for a fold's heading.
function preview(value, room = 80) {
  const kind = kindOf(value);
  if (kind === "text" || kind === "literal") {
    const text = textOf(value),
      cut = letterStart(text, room);
    const start = text.slice(0, cut).replace(/\r?\n/g, "↵") + (cut < text.length ? "…" : "");
    return kind === "text" ? `"${start}"` : start;
  }
  const parts = partsOf(value),
    width = kind === "dict" ? 2 : 1,
    told = [];
  for (let at = 0; at < parts.length; at += width) {
    if (room <= 0) {
      told.push("…");
      break;
    }
    const key = width === 2 ? `${keyText(parts[at])}: ` : "";
    told.push(key + preview(parts[at + width - 1], Math.max(0, room - key.length - 2)));
    room -= told.at(-1).length + 2;
  }
  return labelOf(value) + (width === 2 ? `{${told.join(", ")}}` : `[${told.join(", ")}]`);
}

const keyText = (key) => (kindOf(key) === "text" ? textOf(key) : preview(key, 200));

function showValue(value, depth = 0) {
  if (trace.messages[value]) return showMessage(value);
  const kind = kindOf(value);
  if (kind === "text") return textOf(value) ? prose(textOf(value), "string") : el("span", "literal", '""');
  return kind === "literal" ? prose(textOf(value), "literal") : oneLine(value) || showContainer(value, depth);
}

// The whole of a small list or dict on one line, if it fits there.
function oneLine(value) {
  const line = preview(value, 60);
  const fits = !/[…↵]/.test(line) && !search.inValue(value) && !partsOf(value).some((part) => trace.messages[part]);
  return fits && el("span", "literal", line);
}

// A fold starts open near the top, or for a short way further if little is in it.
function showContainer(value, depth) {
  const rows = rowsOf(value);
  const size = counted(rows.length, kindOf(value) === "dict" ? "key" : "item");
  const heading = [dim(labelOf(value), labelOf(value) && ", ", size), el("span", "literal closed", preview(value, 60))];
  const open = depth < 2 || search.inValue(value);
  return lazy("tree", heading, () => showRows(rows, depth + (rows.length > 3 ? 1 : 0.5)), open);
}

// Each row is [key, value]. An item of a list has no key.
function rowsOf(value) {
  const parts = partsOf(value);
  if (kindOf(value) === "list") return parts.map((item) => [undefined, item]);
  return parts.flatMap((key, at) => (at % 2 ? NONE : [[key, parts[at + 1]]]));
}

function showRows(rows, depth) {
  const row = ([key, value], at) => {
    const name = key === undefined ? !trace.messages[value] && String(at) : marked(keyText(key));
    return el("div", "pair", name && el("bdi", "key", name), showValue(value, depth));
  };
  const chat = rows.length > 8 && trace.messages[rows[0][1]];
  return folded(rows, row, {
    head: chat ? 0 : 20,
    tail: chat ? 4 : 3,
    wanted: (pair) => pair.some((part) => search.inValue(part)),
  });
}

const labelled = (label, value, className = "") => el("div", `pair ${className}`, el("span", "key", label), value);

// Tools often give and take JSON as text, which is easier to read without its escapes.
function showPayload(value) {
  if (kindOf(value) === "dict" && !labelOf(value)) return oneLine(value) || el("div", "", showRows(rowsOf(value), 1));
  const text = kindOf(value) === "text" ? textOf(value) : "";
  if (!/^\s*[[{]/.test(text)) return showValue(value, 1);
  const letters = (escapes, code) => (code ? String.fromCharCode(parseInt(code, 16)) : escapes);
  return prose(text.replace(/\\\\|\\u([0-9a-f]{4})/gi, letters), "literal");
}

const showResult = (part) => labelled(part.kind, showPayload(part.value), part.kind === "error" ? "failed tinted" : "");

// `result` is what came back, if the part is a call. It is null where nothing did, and undefined where that is not known.
function showPart(part, result) {
  if (part.kind === "text" && kindOf(part.value) === "text") return prose(textOf(part.value));
  if (part.kind === "reasoning")
    return lazy("tree", dim("reasoning"), () => showValue(part.value), search.inValue(part.value));
  if (part.kind === "text" || part.kind === "other") return showValue(part.value, 1);
  const title = part.tool && el("bdi", "tool", marked(part.tool));
  if (part.kind !== "call") return el("div", "call", title && el("header", "", title), showResult(part));
  const outcome = result
    ? showResult(result.part)
    : result === null && labelled("result", dim("Nothing has come back."));
  return el(
    "div",
    "call",
    el("header", "", title, result?.aside),
    labelled("arguments", showPayload(part.value)),
    outcome,
  );
}

function showMessage(value, { aside, results } = {}) {
  const { role, name, parts } = messageOf(value);
  const toggle = link(
    "fields",
    () => {
      const shown = message.querySelector(":scope > .tree");
      shown ? shown.remove() : message.append(showFields());
    },
    "link quiet",
  );
  const showFields = () => el("div", "tree", showRows(rowsOf(value), 1));
  const header = el(
    "header",
    "",
    el("b", "", role),
    name && el("bdi", "", marked(name)),
    el("span", "asides", aside, toggle),
  );
  const kind = ["user", "assistant", "tool"].includes(role) ? role : "system";
  const message = el(
    "article",
    `message ${kind}`,
    header,
    parts.map((part, at) => el("div", "part", showPart(part, results?.[at]))),
  );
  if (search.inValue(value) && !message.querySelector("mark")) message.append(showFields());
  return message;
}

function showTextEdit(stretches) {
  const stretch = ([sign, value], at) => {
    if (sign) return el(sign === "+" ? "ins" : "del", "", foldedText(textOf(value)));
    return foldedText(textOf(value), at ? 100 : 0, at < stretches.length - 1 ? 100 : 0);
  };
  return set(el("span", "prose", stretches.map(stretch)), { dir: "auto" });
}

function showEdit([kind, path, value]) {
  const where = path && el("bdi", "key", marked(path));
  if (kind === "edited item") return null;
  if (kind === "remark") return el("div", "line remark", where, el("span", "", value));
  if (kind === "same") return el("div", "line remark", el("span", "", "still"), showValue(value, 2));
  if (kind === "text") return el("div", "line", el("span", "sign", "~"), el("div", "", where, showTextEdit(value)));
  const [sign, className] = kind.startsWith("added") ? ["+", "write"] : ["-", "failed"];
  const line = (item) =>
    el(
      "div",
      `line ${className}`,
      el("span", "sign", sign),
      el("div", "", where && where.cloneNode(true), showValue(item, 1)),
    );
  if (!kind.endsWith("items")) return line(value);
  const items = partsOf(value),
    chat = trace.messages[items[0]];
  return folded(items, line, { head: chat ? 0 : 10, tail: chat ? 4 : 3, wanted: (item) => search.inValue(item) });
}

const showEdits = (edits) =>
  folded(edits, showEdit, { head: 30, noun: "change", wanted: (edit) => search.inEdit(edit) });
