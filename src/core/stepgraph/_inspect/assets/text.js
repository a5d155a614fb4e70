// Makes elements. Text only ever becomes text nodes, so nothing that a thread holds can be taken for markup.

const ACTIVE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\p{Surrogate}/gu;
const RTL = "[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc]";
const RTL_RUN = new RegExp(`(${RTL}+(?:[ _\\u200c\\u200d-]+${RTL}+)*)`);

const visible = (text) => text.replace(ACTIVE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
const named = (node) => (node === "__start__" ? "START" : node);
const counted = (count, noun, many = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : many}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const byId = (id) => document.getElementById(id);
const clock = (seconds) => `${new Date(seconds * 1000).toISOString().slice(0, 23).replace("T", " ")} UTC`;

function duration(seconds) {
  const inUnits = (amount, unit) => `${amount}\u00a0${unit}`;
  if (seconds >= 172800) return inUnits(Math.round(seconds / 86400), "days");
  if (seconds >= 5970) return inUnits((seconds / 3600).toFixed(1), "h");
  if (seconds >= 99.5) return inUnits(Math.round(seconds / 60), "min");
  if (seconds >= 0.9995) return inUnits(seconds.toFixed(seconds < 9.95 ? 1 : 0), "s");
  return inUnits(seconds >= 0.00095 ? Math.round(seconds * 1000) : "<1", "ms");
}

// A right-to-left name in one of our sentences would take the numbers and signs beside it along, unless it is set apart.
function isolated(text) {
  return text
    .split(RTL_RUN)
    .map((part, at) => (at % 2 ? Object.assign(document.createElement("bdi"), { textContent: part }) : part));
}

// Children may be nested in arrays. Those that are null, false or empty are left out.
function el(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat(Infinity)) {
    if (child) made.append(...(child instanceof Node ? [child] : isolated(visible(String(child)))));
  }
  return made;
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const fill = (element, ...children) => element.replaceChildren(...el("div", "", children).childNodes);

function link(text, action, className = "link") {
  const button = set(el("button", className, text), { type: "button" });
  button.addEventListener("click", (event) => {
    event.stopPropagation();
    action(button);
  });
  return button;
}

const chip = (text, kind) => el("span", `chip ${kind ?? ""}`, text);
const dim = (...text) => el("span", "dim", text);
const section = (title, parts) => (parts.length ? [el("h3", "", title), parts] : []);
const card = (title, aside, ...body) => el("div", "card", el("header", "", title, aside), body);
const facts = (pairs) =>
  el(
    "dl",
    "",
    pairs.map(([key, value]) => value && [el("dt", "", key), el("dd", "", value)]),
  );

// A <details> whose body is not made until it opens.
function lazy(className, summary, body, open) {
  const details = el("details", className, el("summary", "", summary));
  const show = () => details.childElementCount === 1 && details.append(el("div", "", body()));
  details.addEventListener("toggle", show);
  if (open) show();
  details.open = Boolean(open);
  return details;
}

// The first and last few items of a long list, and those that are wanted. A button stands for each gap.
function folded(items, render, { head = 20, tail = 3, noun = "item", wanted = () => false } = {}) {
  const BATCH = 100,
    MOST_WANTED = 20;
  const range = (start, stop) => items.slice(start, stop).map((item, at) => render(item, start + at));
  const gap = (start, stop) => {
    if (stop - start < 3) return range(start, stop);
    const upwards = start === 0; // with nothing above it, a gap opens from its lower end
    return link(
      `Show ${counted(stop - start, `${upwards ? "earlier" : "more"} ${noun}`)}`,
      (button) => {
        const cut = upwards ? Math.max(start, stop - BATCH) : Math.min(stop, start + BATCH);
        const parts = el(
          "div",
          "",
          upwards ? [gap(start, cut), range(cut, stop)] : [range(start, cut), gap(cut, stop)],
        );
        replaceKeepingFocus(button, [...parts.childNodes], upwards ? -1 : 0);
      },
      "more",
    );
  };
  const parts = [];
  let next = 0,
    found = 0;
  items.forEach((item, at) => {
    if (at < head || at >= items.length - tail || (found < MOST_WANTED && wanted(item) && ++found)) {
      parts.push(gap(next, at), render(item, at));
      next = at + 1;
    }
  });
  return [parts, gap(next, items.length)];
}

function replaceKeepingFocus(button, elements, focused = 0) {
  button.replaceWith(...elements);
  set(elements.at(focused), { tabindex: -1 }).focus({ preventScroll: focused === 0 });
}

function picker(label, choices, name, chosen, action) {
  const select = set(el("select"), { "aria-label": label });
  for (const choice of choices) select.append(new Option(visible(name(choice)), "", false, choice === chosen));
  select.addEventListener("change", () => {
    action(choices[select.selectedIndex]);
    document.querySelector(`select[aria-label="${label}"]`).focus(); // the action may have replaced it
  });
  return select;
}
