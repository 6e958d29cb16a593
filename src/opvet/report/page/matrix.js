// Operators down, targets across.

const CELLS_AT_ONCE = 2000;
const MOST_COLUMNS = 300;
const MODES = ["eager", "graph", "decomposed", "compiled"];
const FAMILY_LETTERS = { float: "f", bfloat: "bf", complex: "c", int: "i", uint: "u", bool: "bool" };

const shortDtype = (name) => name.replace(/^[a-z]+/, (family) => (DTYPE.test(name) ? FAMILY_LETTERS[family] : family));

function matrixView(section, kinds) {
  const cells = results.filter((result) => kinds.includes(result.kind) && cellOf(result));
  if (!cells.length) return null;
  const columns = matrixColumns(cells);
  const rows = [...groupBy(cells, (result) => result.cell.operator)].sort(([a], [b]) => naturally(a, b));

  const [remark, frame, footer] = [el("span", { class: "quiet" }), el("div", { class: "scroll matrix" }), el("div")];
  const enter = arrowKeys(frame, "tr");
  // Targets' names stay in sight beside the operators' names, however wide those are.
  const corner = new ResizeObserver(([{ target }]) => frame.style.setProperty("--names", `${target.offsetWidth}px`));
  const draw = () => {
    const chosen = facets.filter(({ select }) => select.value);
    const wanted = (result) => result.shown && chosen.every(({ name, select }) => result.cell[name] === select.value);
    const used = new Set(cells.filter(wanted).map((result) => result.cell.column));
    const across = columns.filter((column) => used.has(column)).slice(0, MOST_COLUMNS);
    const down = rows
      .filter(([, members]) => members.some(wanted))
      .map(([operator, members]) => ({ operator, members, failures: members.filter((result) => result.status.fails && wanted(result)).length }))
      .sort((a, b) => b.failures - a.failures);
    const failures = down.reduce((sum, row) => sum + row.failures, 0);
    const cut = used.size > across.length ? `; the first ${across.length} are drawn, so filter to see others` : "";
    remark.textContent = `${plural(down.length, "operator")} on ${plural(used.size, "target")}${failures ? `, ${plural(failures, "failure")}` : ""}${cut}`;
    const body = el("tbody");
    const count = Math.max(25, Math.min(250, Math.floor(CELLS_AT_ONCE / across.length)));
    const more = paged(body, down, (row) => matrixRow(row, across), count);
    frame.replaceChildren(el("table", { role: "grid", "aria-label": "Operators by target" }, matrixHead(across), body));
    corner.disconnect();
    corner.observe(frame.querySelector(".corner"));
    frame.hidden = !down.length;
    footer.replaceChildren(more);
    // Scrolling near the end draws more, as the button does.
    frame.onscroll = () => !more.hidden && frame.scrollTop > frame.scrollHeight - 1.5 * frame.clientHeight && more.extend();
    enter();
    return cells.some((result) => result.shown);
  };
  const facets = ["backend", "device", "dtype", "mode"].flatMap((name) => {
    const values = [...new Set(columns.map((column) => column[name]))].sort(name === "dtype" ? dtypeOrder : naturally);
    const label = name[0].toUpperCase() + name.slice(1);
    return values.length > 1 ? [{ name, ...menu(section, label, [["", "all"], ...values.map((value) => [value, value])]) }] : [];
  });
  heading(section, remark, ...facets.map((facet) => facet.node));
  section.append(frame, matrixKey(cells), footer);
  return draw;
}

const targetKey = ({ backend, device, mode, target }) => (mode ? `${backend} ${device} ${MODES.indexOf(mode)} ${mode}` : target);

/** Find the distinct targets in order, and tell each cell its own. */
function matrixColumns(cells) {
  const columns = new Map();
  for (const { cell } of cells) {
    const key = `${cell.target}/${cell.dtype}`;
    if (!columns.has(key)) columns.set(key, { ...cell });
    cell.column = columns.get(key);
  }
  return [...columns.values()].sort((a, b) => naturally(targetKey(a), targetKey(b)) || dtypeOrder(a.dtype, b.dtype));
}

const gutter = (tag) => el(tag, { class: "gutter", "aria-hidden": "true" });
const startsTarget = (columns, index) => columns[index - 1]?.target !== columns[index].target;

function matrixHead(columns) {
  const targets = [...groupBy(columns, (column) => column.target)].flatMap(([target, group]) => {
    const [first, ...rest] = target.split(" ");
    const name = el("div", {}, el("b", {}, first), rest.join(" · "));
    return [gutter("th"), el("th", { colspan: group.length, scope: "colgroup" }, name)];
  });
  const dtypes = columns.flatMap(({ dtype }, index) => [
    startsTarget(columns, index) && gutter("th"),
    el("th", { scope: "col", title: dtype, "aria-label": dtype }, shortDtype(dtype)),
  ]);
  return el("thead", {}, el("tr", {}, el("th", { rowspan: 2, class: "corner" }, "operator"), targets), el("tr", {}, dtypes));
}

function matrixRow({ operator, members, failures }, columns) {
  const found = groupBy(members, (result) => result.cell.column);
  // The count tells of failures in columns that are scrolled out of sight.
  const count = failures > 0 && el("small", { title: plural(failures, "failure") }, `✕${failures}`);
  const row = el("tr", {}, el("th", { scope: "row" }, el("div", {}, el("span", { title: operator }, operator), count)));
  columns.forEach((column, index) => {
    const result = found.get(column)?.sort(worstFirst)[0];
    if (startsTarget(columns, index)) row.append(gutter("td"));
    if (!result) {
      row.append(el("td", { class: "absent", title: "not run", "aria-label": "not run" }, "·"));
      return;
    }
    // A cell that the filters leave out is faint, since an empty one would mean "not run".
    row.append(el("td", {
      class: `${result.status.name}${result.shown ? "" : " faint"}`,
      title: `${result.id}\n${result.status.word}: ${headline(result.message)}`,
      "aria-label": `${result.id}: ${result.status.word}`,
      "data-result": result.number,
      tabindex: -1,
    }, result.status.sign));
  });
  return row;
}

function matrixKey(cells) {
  const present = new Set(cells.map((result) => result.status));
  const entry = ({ name, sign, word }) => el("span", {}, el("span", { class: `sign ${name}`, "aria-hidden": "true" }, sign), word);
  const statuses = Object.values(STATUSES).filter((status) => present.has(status));
  return el("p", { class: "key" }, [...statuses, { name: "absent", sign: "·", word: "not run" }].map(entry));
}
