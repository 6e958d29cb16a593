// The coverage pages' list of files. The address holds its filters and its order.

const [search, component, matches] = ["search", "component", "matches"].map((id) => document.getElementById(id));
const [body, more] = ["#files tbody", "#files .more"].map((selector) => document.querySelector(selector));
const headings = [...document.querySelectorAll("#files thead th")];
const names = headings.map((heading) => heading.textContent.toLowerCase());
const files = [...body.rows].map((row) => ({
  row,
  components: row.dataset.components.split("\n"),
  values: [...row.cells].map((cell, index) => (index ? Number(cell.dataset.value) : cell.firstChild.textContent.toLowerCase())),
}));
const AT_ONCE = 300;
let state, limit;

function draw() {
  const words = (state.get("q") ?? "").toLowerCase().split(/\s+/);
  const order = state.get("sort") ?? "-missed";
  const [column, way] = [Math.max(0, names.indexOf(order.replace("-", ""))), order.startsWith("-") ? -1 : 1];
  search.value = state.get("q") ?? "";
  component.value = state.get("component") ?? "";
  const shown = files
    .filter(({ values, components }) => words.every((word) => values[0].includes(word)) && (!component.value || components.includes(component.value)))
    .sort(({ values: a }, { values: b }) => way * (a[column] < b[column] ? -1 : +(a[column] > b[column])));
  body.replaceChildren(...shown.slice(0, limit).map(({ row }) => row));
  more.hidden = shown.length <= limit;
  more.textContent = `Show more of the other ${shown.length - limit}`;
  matches.textContent = shown.length < files.length ? `${shown.length} of ${files.length}` : files.length;
  headings.forEach((heading, index) => (heading.ariaSort = index !== column ? null : way > 0 ? "ascending" : "descending"));
}

function choose(name, value) {
  if (value) state.set(name, value);
  else state.delete(name);
  draw();
  try {
    history.replaceState(null, "", `#${state}`);
  } catch {
    // A sandboxed frame may not change its address.
  }
}

function follow() {
  [state, limit] = [new URLSearchParams(location.hash.slice(1)), AT_ONCE];
  draw();
}

headings.forEach((heading, index) => {
  if (!names[index]) return;
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => {
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : "descends" in heading.dataset;
    choose("sort", (descends ? "-" : "") + names[index]);
  });
  heading.append(button);
});
search.addEventListener("input", () => choose("q", search.value));
component.addEventListener("change", () => choose("component", component.value));
more.addEventListener("click", () => {
  limit *= 3;
  draw();
});
addEventListener("hashchange", () => {
  follow();
  if (component.value) document.getElementById("files").scrollIntoView();
});
search.parentElement.hidden = false;
follow();
