// What a check found and how sharply it looked. Numbers come as text, and a stored report may hold anything.

const FINDINGS_AT_ONCE = 4;

const listOf = (value) => (Array.isArray(value) ? value : []);
const numberOf = (text) => ({ inf: Infinity, "-inf": -Infinity })[text] ?? Number(text);
const count = (text) => NUMBERS.format(text);
const rounded = (value, digits = 3) => (Math.abs(value) >= 1e6 || (value && Math.abs(value) < 1e-3) ? Number(value.toPrecision(digits)).toExponential() : `${Number(value.toPrecision(digits))}`);
const percent = (share) => (share < 1e-3 || share >= 100 ? rounded(share, 2) : `${rounded(100 * share, 2)}%`);

/** A table whose first column names its rows. */
function figures(head, rows) {
  const cells = (tag, row) => row.map((text, index) => el(index ? tag : "th", { class: index ? "number" : null }, text));
  return el("div", { class: "scroll" }, el("table", { class: "figures" },
    el("thead", {}, el("tr", {}, cells("th", head))),
    el("tbody", {}, rows.map((row) => el("tr", {}, cells("td", row))))));
}

/** The cards of a result's findings, and what its message says besides. */
function findingCards(findings, message) {
  const lines = message.split("\n");
  const told = findings.map((finding) => {
    const at = lines.indexOf(`${finding.kind}: ${finding.summary}`);
    if (at < 0) return [finding, []];
    const length = [...lines.slice(at + 1), ""].findIndex((line) => !line.startsWith("  "));
    return [finding, lines.splice(at, length + 1).slice(1).map((line) => line.slice(2))];
  });
  // Those that the message tells of are the first to have gone wrong.
  told.sort(([, a], [, b]) => !a.length - !b.length);
  const cards = el("div");
  return [[cards, paged(cards, told, findingCard, FINDINGS_AT_ONCE)], lines.join("\n")];
}

function findingCard([finding, remarks]) {
  return el("div", { class: "finding" },
    el("p", {}, el("span", { class: "tag" }, `${finding.kind}`), `${finding.summary}`),
    finding.worst?.got !== undefined && gotAndWanted(finding.worst),
    el("pre", {}, remarks.join("\n") || `${finding.input?.text ?? ""}`),
    listOf(finding.map?.rows).length > 0 && errorMap(finding.map));
}

/** The two values one above the other, marked from the first digit in which they differ. */
function gotAndWanted({ got, want, index, allowed, ulp }) {
  const [a, b] = [got, want].map(numberOf);
  const brief = [got, want].map((text) => (/\.\d{9}/.test(text) && Number.isFinite(+text) ? rounded(+text, 9) : `${text}`));
  const texts = brief[0] === brief[1] ? [`${got}`, `${want}`] : brief;
  const agreed = Math.abs(a - b) < Math.abs(b) / 2 ? Math.max(0, [...texts[0], ""].findIndex((digit, at) => digit !== texts[1][at])) : 0;
  const marked = (text) => [text.slice(0, agreed), el("mark", {}, text.slice(agreed))];
  const isWhole = [got, want].every((text) => /^-?\d+$/.test(text));
  const error = isWhole ? Math.abs(Number(BigInt(got) - BigInt(want))) : Math.abs(a - b);
  const measures = [rounded(error), b && `${percent(error / Math.abs(b))} of the value`, Number.isFinite(+ulp) && `${rounded(+ulp)} ulp`];
  const hasError = Number.isFinite(error) && error > 0;
  const rows = [
    ["got", marked(texts[0])],
    ["want", marked(texts[1])],
    hasError && ["error", measures.filter(Boolean).join(" · ")],
    hasError && Number.isFinite(+allowed) && ["allowed", rounded(+allowed)],
    listOf(index).length > 0 && ["at", `[${index.join(", ")}]`],
  ];
  return el("dl", {}, rows.filter(Boolean).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

/** Paint rows of digits, from 0 for a box with no wrong element to 9 for one with no right one. */
function picture(rows, across, down) {
  const [width, height] = [Math.min(64, rows[0].length), Math.min(32, rows.length)];
  const box = Math.ceil(1024 / Math.max(width, height));
  const canvas = el("canvas", { width: width * box, height: height * (down ? box : 12), role: "img", "aria-label": "Where the wrong elements lie" });
  const [pen, tall] = [canvas.getContext("2d"), canvas.height / height];
  const gap = down && width <= 32 ? box / 16 : 0;
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const shade = Number(rows[y][x]);
      pen.fillStyle = shade ? `rgb(222 48 56 / ${0.5 + (0.5 * (shade - 1)) / 8})` : "rgb(128 140 160 / .16)";
      pen.fillRect(x * box, y * tall, box - gap, tall - gap);
    }
  }
  const span = ({ start, size, step }, share, boxes) => {
    const from = Math.min(boxes - 1, Math.floor(share * boxes)) * step;
    return +step > 1 ? `${+start + from}:${+start + Math.min(+size, from + +step)}` : `${+start + from}`;
  };
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const spans = [down && span(down, offsetY / canvas.offsetHeight, height), span(across, offsetX / canvas.offsetWidth, width)];
    canvas.title = `[${spans.filter(Boolean).join(", ")}]`;
  });
  return canvas;
}

function errorMap({ tensor, wrong, axes, plane, rows, call, in_norm: inNorm }) {
  const total = axes.reduce((product, axis) => product * axis.size, 1);
  const ruler = (at) => el("div", { class: "ruler" }, [axes[at].start, `axis ${at}`, `${+axes[at].start + +axes[at].size - 1}`].map((text) => el("span", {}, text)));
  const [down, across] = plane.length > 1 ? plane.map((at) => axes[at]) : [];
  const [width, height] = [rows[0].length, rows.length];
  const box = Math.min(22, 600 / width, 230 / height);
  const remarks = [
    call && `Shown for ${call}.`,
    across && across.step * down.step > 1 && `Each box is ${down.step} × ${across.step}.`,
    across && total > across.size * down.size && "The other axes are summed.",
    inNorm && "The verdict is on a norm, so this marks what exceeds its share of the limit.",
    rows.some((row) => /[1-8]/.test(row)) && "A paler box is only partly wrong.",
  ];
  return el("figure", { class: "map" },
    el("figcaption", {},
      el("b", {}, `${count(wrong)} of ${count(total)} elements of ${tensor} wrong`),
      el("span", { class: "quiet" }, remarks.filter(Boolean).join(" "))),
    across && el("div", { class: "plane", style: `--width: ${Math.max(70, width * box)}px; --shape: ${Math.max(70, width * box)} / ${Math.max(44, height * box)}` },
      ruler(plane[0]), el("div", { class: "picture" }, picture(rows, across, down)), ruler(plane[1])),
    el("div", { class: "axes" }, axes.flatMap((axis, at) => (axis.size > 1
      ? [el("span", {}, `axis ${at}, of ${count(axis.size)}`), picture([axis.shades], axis), el("code", {}, `${axis.where}`)]
      : []))));
}

/** The smallest error that would have been seen in each tensor, and how much was compared. */
function sharpness({ resolution, evidence }) {
  const seen = Object.entries(resolution ?? {}).map(([name, share]) => [name, +share ? percent(numberOf(share)) : "any"]);
  const passes = Object.entries({ forward: "forward", backward: "gradients", second: "second derivatives" })
    .filter(([name]) => evidence?.[name]?.judged !== undefined)
    .map(([name, word]) => {
      const { judged, not_judged: left, ulp } = evidence[name];
      return [word, count(judged), count(left ?? 0), ulp === undefined ? "" : `${ulp} ulp`];
    });
  return [
    seen.length > 0 && [el("h3", {}, "Resolution"), figures(["Tensor", "Smallest relative error that would be seen"], seen)],
    passes.length > 0 && [
      el("h3", {}, `Elements compared${evidence.cases ? `, in ${plural(+evidence.cases, "case")}` : ""}`),
      figures(["Pass", "Judged", "Not judged", "Worst that passed"], passes),
    ],
  ].filter(Boolean).flat();
}
