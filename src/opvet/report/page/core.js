// The data, and what every view builds with. The page's scripts share one scope.
// Users' text enters the page only as text nodes and attribute values, through `el`.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** Worst first. */
const STATUSES = Object.fromEntries(
  data.statuses.map(([name, sign, word, fails], rank) => [name, { name, sign, word, fails, rank }]),
);

const results = data.results.map(([id, status, seconds, message, stage, kind, errors = [], onlyAtExtremes = 0], number) => ({
  number, id, status: STATUSES[status], seconds: Number(seconds), message, stage, kind, errors, onlyAtExtremes,
  shown: true, // Whether it passes the filters.
}));

const MANY_STAGES = results.some((result) => result.stage !== results[0].stage);

function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

const sign = (status) =>
  el("span", { class: `sign ${status.name}`, role: "img", "aria-label": status.word, title: status.word }, status.sign);

const NUMBERS = new Intl.NumberFormat("en");
const plural = (count, noun) => `${NUMBERS.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const headline = (message) => message.trimStart().split("\n", 1)[0].slice(0, 300);
const worstFirst = (a, b) => a.status.rank - b.status.rank;
const mostTellingFirst = (a, b) => worstFirst(a, b) || a.onlyAtExtremes - b.onlyAtExtremes;
const naturally = new Intl.Collator("en", { numeric: true }).compare;

function duration(seconds) {
  if (seconds < 60) return `${Number(seconds.toPrecision(3))} s`;
  return seconds < 7200 ? `${Number((seconds / 60).toFixed(1))} min` : `${Number((seconds / 3600).toFixed(1))} h`;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Put controls or a remark on the line of a section's heading. */
function heading(section, remark, ...controls) {
  const title = section.querySelector("h2");
  section.prepend(el("div", { class: "heading" }, title, remark, el("div", { class: "controls" }, controls)));
}

/**
 * Draw the first items into `container`, and return a button that draws more.
 * No view draws more than a few screens at once, which keeps the page quick at any size.
 */
function paged(container, items, draw, first, step = first) {
  let drawn = 0;
  const more = el("button", { class: "more" });
  const extend = (count) => {
    container.append(...items.slice(drawn, drawn + count).map(draw));
    drawn += count;
    const left = items.length - drawn;
    more.hidden = left <= 0;
    more.textContent = left > step ? `Show ${step} more of ${NUMBERS.format(left)}` : `Show the other ${left}`;
  };
  more.addEventListener("click", () => {
    const last = container.lastElementChild;
    extend(step);
    last?.nextElementSibling.querySelector("button, [tabindex]")?.focus({ preventScroll: true });
  });
  more.extend = () => extend(step);
  extend(first);
  return more;
}

/** Make a set of results one stop for the Tab key, with arrow keys to move within it. */
function arrowKeys(container, rowSelector) {
  const stops = (row) => [...row.querySelectorAll("[tabindex]")];
  const middle = (node) => {
    const box = node.getBoundingClientRect();
    return box.left + box.width / 2;
  };
  const neighbour = (from, key) => {
    const row = from.closest(rowSelector);
    const line = stops(row);
    const at = line.indexOf(from);
    const sideways = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: line.length - 1 }[key];
    if (sideways !== undefined) return line[sideways] ?? from;
    const step = { ArrowUp: -1, ArrowDown: 1 }[key];
    if (!step) return null;
    const rows = [...container.querySelectorAll(rowSelector)].filter((each) => each.querySelector("[tabindex]"));
    const distance = (node) => Math.abs(middle(node) - middle(from));
    return stops(rows[rows.indexOf(row) + step] ?? row).reduce((a, b) => (distance(b) < distance(a) ? b : a));
  };
  container.addEventListener("keydown", (event) => {
    const next = event.target.matches(`${rowSelector} [tabindex]`) && neighbour(event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
  container.addEventListener("focusin", ({ target }) => {
    if (!target.matches(`${rowSelector} [tabindex]`)) return;
    container.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
    target.setAttribute("tabindex", 0);
  });
  return () => container.querySelector("[tabindex]")?.setAttribute("tabindex", 0);
}

const DTYPE = /^(b?float|u?int|complex|bool)(\d*)(?:_\w+)?$/;

/** The operator and target in the id of a check or a claim, or null if it names none. */
function cellOf(result) {
  if (result.cell !== undefined) return result.cell;
  const words = result.id.split("/");
  result.cell = null;
  if (["check", "shadow"].includes(result.kind) && words.length >= 5) {
    const [backend, device, dtype, mode] = words.splice(-4);
    result.cell = { operator: words.join("/"), backend, device, dtype, mode, target: `${backend} ${device} ${mode}` };
  } else if (result.kind === "support") {
    const at = words.findIndex((word, index) => index && (DTYPE.test(word) || index === words.length - 1));
    if (at > 0) {
      const [dtype] = words.splice(at, 1);
      result.cell = { operator: words.shift(), dtype, target: words.join(" ") };
    }
  }
  return result.cell;
}

const FAMILIES = ["float", "bfloat", "complex", "int", "uint", "bool"];

/** Real floats first, and wide before narrow. */
function dtypeOrder(a, b) {
  const key = (name) => {
    const match = DTYPE.exec(name);
    if (!match) return 1e6;
    const family = FAMILIES.indexOf(match[1]);
    return (family < 2 ? 0 : family) * 1000 - 2 * match[2] + family;
  };
  return key(a) - key(b) || naturally(a, b);
}
