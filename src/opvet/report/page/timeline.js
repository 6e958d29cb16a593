// Tests on cards against time, with the slowest and the flaky ones.

const BARS_AT_ONCE = 4000;
const MOST_ROWS = 32; // Of one card. Further rows are drawn over the first ones.

function timelineView(section) {
  const tests = results.filter((result) => result.kind === "run" && !result.message.startsWith("did not run: "));
  if (!tests.length) return null;
  const end = data.machines.reduce((latest, [, seconds]) => Math.max(latest, seconds), 0.001);
  const rowCount = data.machines.flatMap(([, , lanes]) => lanes).reduce((sum, [, , rows]) => sum + rows.length, 0);
  const slots = Math.max(20, Math.min(400, BARS_AT_ONCE / rowCount));
  let [from, span] = [0, end];

  const [plot, lists] = [el("div", { class: "plot" }), el("div", { class: "pair" })];
  const enter = arrowKeys(plot, ".track");
  const move = (factor, centre = from + span / 2) => {
    span = Math.min(end, Math.max(0.001, span * factor));
    from = Math.min(end - span, Math.max(0, centre - span / 2));
    drawPlot();
  };
  const controls = [
    ["←", "Earlier", () => move(1, from)],
    ["→", "Later", () => move(1, from + span)],
    ["−", "Zoom out", () => move(4)],
    ["+", "Zoom in", () => move(1 / 4)],
  ].map(([text, label, click]) => el("button", { click, title: label, "aria-label": label }, text));

  const drawPlot = () => {
    const view = { from, span, least: span / slots, zoomTo: (start, seconds) => move((1.5 * seconds) / span, start + seconds / 2) };
    const { step, ticks } = timeAxis(from, span);
    plot.style.cssText = `--step: ${(100 * step) / span}%; --offset: ${(100 * (ticks[0].at - from)) / span}%`;
    plot.replaceChildren(
      el("div", { class: "lane axis" }, el("span"),
        el("div", {}, ticks.map(({ at, text }) => el("span", { style: `left: ${(100 * (at - from)) / span}%` }, text))),
        el("span", {}, "busy")),
      ...data.machines.flatMap(([name, seconds, lanes]) => [
        ...(name && data.machines.length > 1 ? [el("h3", {}, name)] : []),
        ...lanes.map((lane) => timelineLane(lane, seconds, view)),
      ]));
    enter();
  };
  const drawn = data.machines.length > 0;
  heading(section, el("span", { class: "quiet" }, drawn ? "each attempt, on the cards that it held" : "these results do not say when they ran"), ...(drawn ? controls : []));
  section.append(...(drawn ? [plot] : []), lists);
  return () => {
    const shown = tests.filter((result) => result.shown);
    const flaky = shown.filter((result) => result.status.name === "flaky");
    const slowest = [...shown].sort((a, b) => b.seconds - a.seconds).slice(0, 105);
    if (drawn && shown.length) drawPlot();
    lists.replaceChildren(
      el("div", { id: "slowest" }, el("h3", {}, "Slowest"), list(slowest, 5, (result) => listRow(result, ""))),
      el("div", { id: "flaky" }, el("h3", {}, "Flaky"), flaky.length ? list(flaky, 5) : el("p", { class: "quiet" }, "None.")));
    return shown.length;
  };
}

function timeAxis(from, span) {
  const [unit, name] = span > 5 * 3600 ? [3600, "h"] : span > 300 ? [60, "min"] : [1, "s"];
  const power = 10 ** Math.floor(Math.log10(span / unit / 6));
  const step = unit * power * [1, 2, 5, 10].find((factor) => span / (unit * power * factor) <= 6.001);
  const first = Math.ceil(from / step);
  const ticks = Array.from({ length: Math.floor((from + span) / step) - first + 1 }, (_, index) => (first + index) * step);
  return { step, ticks: ticks.map((at) => ({ at, text: `${Number((at / unit).toFixed(6))} ${name}` })) };
}

function timelineLane([card, busy, rows], total, view) {
  const tracks = Array.from({ length: Math.max(1, Math.min(MOST_ROWS, rows.length)) }, () => el("div", { class: "track" }));
  rows.forEach((row, index) => tracks[index % MOST_ROWS].append(...clumps(row, view).map((clump) => timelineBar(clump, view))));
  const name = card === "CPU" ? card : `card ${card}`;
  return el("div", { class: `lane cards${rows.length > 4 ? " dense" : ""}` },
    el("span", { title: name }, name),
    el("div", {}, tracks),
    el("span", {}, `${duration(busy).replace(/ .*/, (unit) => (duration(total).endsWith(unit) ? "" : unit))} of ${duration(total)}`));
}

/**
 * Join bars too short to see. Passes join only passes, so a short failure keeps its own mark.
 * A clump takes the look of its worst member that passes the filters.
 */
function clumps(row, { from, span, least }) {
  const [passes, others] = [[], []];
  for (const [start, seconds, name, number] of row) {
    if (start + seconds < from || start > from + span) continue;
    const result = results[number];
    // The attempt that made a test flaky shows as failed, and the one that saved it as flaky.
    const status = name === "pass" && result.status.name === "flaky" ? result.status : STATUSES[name];
    const bar = { start, seconds, count: 1, status, result };
    const found = status.name === "pass" ? passes : others;
    const last = found.at(-1);
    if (last && start + seconds - last.start < 2 * least && seconds < least) {
      if ((result.shown - last.result.shown || worstFirst(last, bar)) > 0) Object.assign(last, { status, result });
      last.seconds = start + seconds - last.start;
      last.count += 1;
    } else found.push(bar);
  }
  return [...passes, ...others].sort((a, b) => a.start - b.start);
}

function timelineBar({ start, seconds, count, status, result }, { from, span, zoomTo }) {
  const left = Math.max(0, (start - from) / span);
  const width = Math.min(1, (start + seconds - from) / span) - left;
  const pixels = width * 0.7 * Math.min(innerWidth, 1400); // The track's width is not known yet.
  const passed = status.name === "pass";
  const zooms = count > 1 && passed && span > 0.001;
  const label = zooms
    ? `${plural(count, "test")} in ${duration(seconds)}; click to zoom in`
    : `${result.id}: ${status.word}, ${count > 1 ? `with ${count - 1} more in ` : ""}${duration(seconds)} from ${duration(start)}`;
  const shape = pixels >= 14 ? "" : passed ? " sliver" : " pin";
  return el("span", {
    class: `bar ${status.name}${shape}${result.shown ? "" : " faint"}`,
    style: `left: ${100 * left}%; width: ${100 * width}%`,
    title: label,
    role: "button",
    "aria-label": label,
    tabindex: -1,
    ...(zooms ? { click: () => zoomTo(start, seconds) } : { "data-result": result.number }),
  }, !passed && !shape && `${status.sign} `, count === 1 && pixels > 40 && result.id.split("::").at(-1).replace(/^test_/, ""));
}
