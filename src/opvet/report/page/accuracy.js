// Each cell's largest error, on a logarithmic axis.

const DIRECTIONS = { forward: "forward", backward: "gradient" };
const SMALLEST_ULP = 0.5; // Correct rounding. Anything less, such as an exact result, sits on the left edge.
const LARGEST_ULP = 2 ** 13; // A wrong value may be off by any amount, and must not squeeze the others together.
const POSITIONS = 120; // Of the marks that would cover each other, the worst is drawn.

const ulpText = (ulp) => (Number.isFinite(ulp) ? `${ulp < 1e5 ? Number(ulp < 100 ? ulp.toPrecision(3) : ulp.toFixed(0)) : ulp.toExponential(0)}` : "∞");

function accuracyView(section) {
  const points = [];
  for (const result of results) {
    for (const [direction, ulp, wrong] of result.errors) if (cellOf(result)) points.push({ result, direction, ulp: numberOf(ulp), wrong });
  }
  if (!points.length) return null;
  points.sort((a, b) => b.ulp - a.ulp || 0);
  const body = el("div");
  const enter = arrowKeys(body, ".track");
  const draw = () => {
    const shown = points.filter((point) => point.result.shown);
    const axis = ulpAxis(shown.reduce((most, { ulp, wrong }) => Math.max(most, wrong || ulp === Infinity ? Math.min(ulp, LARGEST_ULP) : ulp), 1));
    const groups = [...groupBy(shown, (point) => point.result.cell[by.select.value])];
    const rows = el("div");
    const more = paged(rows, groups, ([name, members]) => accuracyRow(name, members, axis), 15, 100);
    const ticks = axis.ticks.map((ulp, index) => el("span", { style: `left: ${axis.place(ulp)}%` }, (!index ? "≤" : !axis.ticks[index + 1] && shown[0]?.ulp > ulp ? "≥" : "") + ulpText(ulp)));
    const head = el("div", { class: "lane axis" }, el("span"), el("div", {}, ticks), el("span", {}, "worst"));
    body.replaceChildren(el("div", { class: "plot", style: `--step: ${100 / (axis.ticks.length - 1)}%` }, head, rows), key, more);
    enter();
    return shown.length;
  };
  const key = el("p", { class: "key" },
    Object.entries(DIRECTIONS).map(([direction, word]) => el("span", {}, el("i", { class: `mark ${direction}` }), word)),
    el("span", {}, el("i", { class: "mark failing" }, "✕"), "the wrong value that a failing or known cell reports"));
  const by = menu(section, "By", ["operator", "dtype", "backend", "device", "mode"].map((name) => [name, name]));
  heading(section, el("span", { class: "quiet" }, "largest error of each cell, in units in the last place (ulp)"), by.node);
  section.append(body);
  return draw;
}

/** At most eight ticks, at powers of two. */
function ulpAxis(largest) {
  const octaves = Math.max(4, Math.log2(largest / SMALLEST_ULP));
  const stride = Math.ceil(octaves / 7);
  const steps = Math.ceil(octaves / stride);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, index) => SMALLEST_ULP * 2 ** (index * stride)),
    place: (ulp) => 100 * Math.min(1, Math.max(0, Math.log2(ulp / SMALLEST_ULP) / (steps * stride))),
  };
}

function accuracyRow(name, points, axis) {
  const spots = groupBy(points, (point) => `${point.direction} ${point.wrong} ${Math.round((axis.place(point.ulp) * POSITIONS) / 100)}`);
  const marks = [...spots.values()].reverse().map(([point, ...others]) => {
    const label = `${point.result.id}: ${DIRECTIONS[point.direction]} ${ulpText(point.ulp)} ulp`;
    return el("i", {
      class: `mark ${point.wrong ? "failing" : point.direction} on-${point.direction}`,
      style: `left: ${axis.place(point.ulp)}%`,
      title: others.length ? `${label}\nand ${others.length} more here` : label,
      role: "button",
      "data-result": point.result.number,
      tabindex: -1,
      "aria-label": label,
    }, point.wrong && "✕");
  });
  return el("div", { class: "lane" }, el("span", { title: name }, name), el("div", { class: "track" }, marks), el("span", {}, ulpText(points[0].ulp)));
}
