// A model's distinct calls, in the order in which it first made them.

const CALLS_AT_ONCE = 14;
const CALLS_BEFORE = 5;
const MOST_TICKS = 200;

const runs = data.calls.map(([name, rows]) => ({
  name,
  calls: rows.map(([result, , operator, status, step, pass, module, source, shapes, made, judged, reason], index) => ({
    result: results[result], ordinal: index + 1, operator, status: STATUSES[status], step, pass, module, source, shapes, made, judged, reason,
  })),
}));

// A call may go wrong at a later step than one that was first made after it.
for (const { calls } of runs) {
  const wrong = calls.filter((call) => call.status.fails).sort((a, b) => a.step - b.step);
  const first = wrong.find((call) => data.firstWrong.includes(call.result.id)) ?? wrong[0];
  if (first) first.isFirstWrong = true;
}

function callRow(call) {
  const { result, status, shapes, made, judged, reason } = call;
  return el("li", { class: status.fails && "wrong" },
    el("button", { class: "row call", "data-result": result.number, title: reason || null },
      el("span", { class: "ordinal" }, call.ordinal),
      sign(status),
      el("span", { class: "id" }, call.operator.replace(/^aten::/, ""), " ", el("span", {}, shapes.slice(0, 4).map((shape) => `[${shape.join(", ")}]`).join(" "))),
      el("span", { class: "remark" }, call.module && `in ${call.module}`),
      el("span", { class: "source-line", title: call.source }, call.source.split("/").at(-1)),
      el("span", { class: "time" }, `${count(judged)} of ${count(made)} judged`)),
    status.fails && el("p", { class: "why" }, el("b", {}, call.isFirstWrong ? "First wrong call" : "Wrong"), `, at step ${call.step}: ${reason}`));
}

/** A screenful of calls around one of them, under a heading for each pass. */
function callList(calls, centre) {
  let [from, to] = [Math.max(0, Math.min(centre - CALLS_BEFORE, calls.length - CALLS_AT_ONCE)), 0];
  const rows = el("ul", { class: "list" });
  const [earlier, later] = [[-100, 0], [0, 100]].map(([back, on]) => el("button", { class: "more", click: () => extend(back, on) }));
  const extend = (back, on) => {
    [from, to] = [Math.max(0, from + back), Math.min(calls.length, Math.max(from, to) + on)];
    rows.replaceChildren(...calls.slice(from, to).flatMap((call, at, shown) => [
      ...(call.pass !== shown[at - 1]?.pass ? [el("li", { class: "phase" }, call.pass)] : []),
      callRow(call),
    ]));
    Object.assign(earlier, { hidden: !from, textContent: `Show earlier calls (${count(from)})` });
    Object.assign(later, { hidden: to === calls.length, textContent: `Show later calls (${count(calls.length - to)})` });
  };
  extend(0, CALLS_AT_ONCE);
  return [earlier, rows, later];
}

const firstWrongIn = (calls) => calls.indexOf(calls.find((call) => call.isFirstWrong) ?? calls.find((call) => call.status.fails));

/** The whole run in one line. Each tick shows the worst of its calls, and leads to it. */
function callStrip(calls, lead) {
  const each = Math.ceil(calls.length / MOST_TICKS);
  const ticks = Array.from({ length: Math.ceil(calls.length / each) }, (_, at) => calls.slice(at * each, (at + 1) * each).sort(worstFirst)[0]);
  return el("div", { class: "strip", "aria-hidden": "true" },
    ticks.map((call) => el("i", { class: call.status.name, title: `${call.ordinal}. ${call.operator}: ${call.status.word}`, click: () => lead(calls.indexOf(call)) })));
}

function callsView(section, filters) {
  if (!runs.length) return null;
  const [remark, body] = [el("span", { class: "quiet" }), el("div")];
  const run = menu(section, "Run", runs.map(({ name }) => [name, name]));
  heading(section, remark, runs.length > 1 && run.node);
  section.append(body);
  return () => {
    const calls = runs[run.select.selectedIndex].calls.filter((call) =>
      filters.admit({ id: call.result.id, message: `${call.operator} ${call.module} ${call.source} ${call.reason}`, stage: call.result.stage, status: call.status }));
    const list = el("div", {}, callList(calls, firstWrongIn(calls)));
    const wrong = calls.filter((call) => call.status.fails).length;
    remark.textContent = `${plural(calls.length, "distinct call")}, in the order of their first use${wrong ? `; ${count(wrong)} wrong` : ""}`;
    body.replaceChildren(...(calls.length ? [callStrip(calls, (centre) => list.replaceChildren(...callList(calls, centre))), list] : []));
    return calls.length || run.select.selectedIndex;
  };
}
