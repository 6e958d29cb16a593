// Views that are lists of results. Each view sets its section up once, and returns a function
// that draws the results that pass the filters and tells whether there were any.

function listRow(result, remark = headline(result.message)) {
  return el("li", {}, el("button", { class: "row", "data-result": result.number },
    sign(result.status),
    el("span", { class: "id" }, result.id.slice(0, 500)),
    el("span", { class: "remark" }, remark),
    MANY_STAGES && el("span", { class: "tag" }, result.stage),
    result.seconds >= 0.005 && el("span", { class: "time" }, result.seconds < 60 ? `${result.seconds.toFixed(2)} s` : duration(result.seconds))));
}

function list(items, first, draw = (item) => listRow(item)) {
  const rows = el("ul", { class: "list" });
  return [rows, paged(rows, items, draw, first, 100)];
}

/** Take one from each stage in turn, so that a stage with many does not bury the others. */
function inTurns(items) {
  const turns = [...groupBy(items, (item) => item.stage).values()].flatMap((stage) => stage.map((item, turn) => [turn, item]));
  return turns.sort((a, b) => a[0] - b[0]).map(([, item]) => item);
}

/** A headline tells of the first finding alone. */
function failureRow(result) {
  const { length } = listOf(detailsOf(result).findings);
  return listRow(result, (length > 1 ? `${length} findings; ` : "") + headline(result.message));
}

function failuresView(section) {
  const [count, body] = [el("span", { class: "quiet" }), el("div")];
  heading(section, count);
  section.append(body);
  return (shown) => {
    const failures = shown.filter((result) => result.status.fails).sort(mostTellingFirst);
    count.textContent = NUMBERS.format(failures.length);
    const rows = list(inTurns(failures), failures.length > 8 ? 6 : 8, failureRow);
    // The Coverage section has a component's lines already.
    const only = failures.length === 1 && failures[0].kind !== "cover" && failures[0];
    body.replaceChildren(...rows, only ? el("div", { class: "only-failure" }, evidenceOf(only, true)) : "");
    return failures.length;
  };
}

function resultsView(section) {
  const orders = {
    "worst first": mostTellingFirst,
    "slowest first": (a, b) => b.seconds - a.seconds,
    "by name": (a, b) => (a.id < b.id ? -1 : +(a.id > b.id)),
    "as they came": () => 0,
  };
  const [count, body] = [el("span", { class: "quiet" }), el("div")];
  const draw = (shown) => {
    count.textContent = shown.length ? NUMBERS.format(shown.length) : results.length ? "None match the filters." : "There are none.";
    body.replaceChildren(...(shown.length ? list([...shown].sort(orders[order.select.value]), 25) : []));
    return true;
  };
  const order = menu(section, "Order", Object.keys(orders).map((name) => [name, name]));
  heading(section, count, order.node);
  section.append(body);
  return draw;
}

function changesView(section, filters) {
  if (!data.changes) return null;
  const byKey = new Map([...results].sort(worstFirst).reverse().map((result) => [`${result.stage}\n${result.id}`, result]));
  const changes = data.changes.map((change) => ({ ...change, result: change.now && byKey.get(`${change.stage}\n${change.id}`) }));
  const row = (change) => el("li", {}, el(change.result ? "button" : "div", { class: "row", "data-result": change.result?.number },
    change.result ? sign(change.result.status) : el("span", { class: "sign absent", role: "img", "aria-label": "not run" }, "·"),
    el("span", { class: "change", "data-kind": change.kind }, change.kind),
    el("span", { class: "id" }, change.id),
    el("span", { class: "remark" }, change.message),
    MANY_STAGES && el("span", { class: "tag" }, change.stage)));
  const body = el("div");
  const draw = () => {
    const shown = changes.filter((change) => (!kind.select.value || change.kind === kind.select.value)
      && (change.result ? change.result.shown : filters.admit({ ...change, status: STATUSES[change.was] })));
    body.replaceChildren(...(shown.length ? list(shown, 8, row) : []));
    return shown.length || kind.select.value || !changes.length;
  };
  const kinds = [...groupBy(changes, (change) => change.kind)].map(([name, group]) => [name, `${NUMBERS.format(group.length)} ${name}`]);
  const kind = menu(section, "Show", [["", "all"], ...kinds]);
  const remark = `since the earlier run: ${kinds.map(([, text]) => text).join(", ") || "none"}`;
  heading(section, el("span", { class: "quiet" }, remark), kinds.length > 1 && kind.node);
  section.append(body);
  return draw;
}

// The template draws the tables of the next two.

function coverageView(section) {
  const names = [...section.querySelectorAll("[data-result]")];
  return () => {
    for (const lines of section.querySelectorAll("[data-of]")) lines.hidden = !results[lines.dataset.of].shown;
    return names.filter((name) => !(name.closest("tr").hidden = !results[name.dataset.result].shown)).length;
  };
}

function tuningView(section) {
  const body = el("div");
  section.append(body);
  return (shown) => {
    const problems = shown.filter((result) => result.kind === "tuning");
    const gaps = problems.filter((result) => result.status.fails || result.status.name === "known").sort(worstFirst);
    body.replaceChildren(...(gaps.length ? [el("h3", {}, plural(gaps.length, "gap")), ...list(gaps, 8)] : []));
    return problems.length;
  };
}
