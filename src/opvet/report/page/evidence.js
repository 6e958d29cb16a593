// The panel that shows all about one result.

const panel = byId("evidence");
const SHOWN_ELSEWHERE = ["stage", "reproduce", "excerpts", "calls"];
const MOST_ITEMS = 200;
const TELLING_LINE = /^(E {2}.*|.{0,300}(?:: Failure$|[Ee]rror: |ERROR: |[Aa]ssertion\b.{0,200}failed|Check failed|\bFAIL).*)$/m;
let detailLines;
let chosen; // Of the results that share an address, the one that was clicked.

function detailsOf(result) {
  detailLines ??= byId("details").textContent.split("\n");
  // Numbers stay as written: JavaScript would round a large integer, and print -0.0 as 0.
  return JSON.parse(detailLines[result.number], (_, value, context) => (typeof value === "number" ? (context?.source ?? `${value}`) : value));
}

const isNested = (value) => value !== null && typeof value === "object";
const isEmpty = (value) => value === null || value === "" || (isNested(value) && !Object.keys(value).length);

/** Any JSON value as nested lists of names and values. */
function tree(value) {
  if (!isNested(value)) return String(value);
  if (Array.isArray(value) && !value.some((item) => isNested(item) && !Array.isArray(item))) {
    const isProse = value.some((item) => typeof item === "string" && item.includes(" "));
    return value.map((item) => (isNested(item) ? JSON.stringify(item).replace(/"(-?\d[^"]*)"/g, "$1") : item)).join(isProse ? "\n" : ", ");
  }
  const entries = Object.entries(value).filter(([, item]) => !isEmpty(item));
  const rows = entries.slice(0, MOST_ITEMS).flatMap(([name, item]) => {
    const content = tree(item);
    const nested = typeof content === "string" ? null : "nested";
    const label = Array.isArray(value) ? `${Number(name) + 1}` : name;
    return [el("dt", { class: nested }, label), el("dd", { class: nested }, content)];
  });
  if (entries.length > MOST_ITEMS) rows.push(el("dt", {}, "…"), el("dd", {}, `${entries.length - MOST_ITEMS} more`));
  return el("dl", {}, rows);
}

function commandBox(command) {
  const code = el("code", {}, command);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(command);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // Pages served over plain HTTP have no clipboard.
    }
  };
  return el("div", { class: "command" }, code, el("button", { click: copy }, "Copy"));
}

/** A message, with the lines that tell of a failure marked. */
const output = (message, fails) => el("pre", {}, message.split(fails ? TELLING_LINE : /(?!)/).map((text, at) => (at % 2 ? el("mark", {}, text) : text)));

function attempts(tries) {
  const rows = tries.map(({ status, seconds, cards, worker }, at) =>
    [`${at + 1}`, STATUSES[status].word, duration(+seconds), [worker, ...listOf(cards).map((card) => `card ${card}`)].filter(Boolean).join(", ") || "CPU"]);
  return [el("h3", {}, "Attempts"), figures(["", "Outcome", "Time", "On"], rows)];
}

/** The template has drawn a component's missed lines already. */
function missedLines(result) {
  const lines = document.querySelector(`#coverage [data-of="${result.number}"]`)?.cloneNode(true);
  if (!lines) return [];
  lines.hidden = false;
  [...lines.querySelectorAll("details")].slice(0, 10).forEach((file) => (file.open = true));
  return [lines, document.querySelector("#coverage .source-key")?.cloneNode(true)];
}

function ownCalls(result) {
  const calls = runs.flatMap((run) => run.calls.filter((call) => call.result === result));
  return calls.length ? [el("h3", {}, "Calls"), ...callList(calls, firstWrongIn(calls))] : [];
}

/** Another program's details may have the same names and other shapes. Then the raw view must do. */
function ifWellFormed(draw, otherwise = []) {
  try {
    return draw();
  } catch {
    return otherwise;
  }
}

/** If `brief`, only what went wrong and how to see it again. */
function evidenceOf(result, brief = false) {
  const details = detailsOf(result);
  // Only the last line is ours: the lines above it may be a test's own output.
  const closing = /(?:^|\n)reproduce: (.+)$/.exec(result.message);
  const command = typeof details.reproduce === "string" ? details.reproduce : closing?.[1];
  const message = closing && closing[1] === command ? result.message.slice(0, closing.index) : result.message;
  const again = command ?? (result.kind === "check" && rerunCommand(result, details));
  const findings = listOf(details.findings).filter((finding) => finding?.summary);
  const [cards, rest] = findings.length ? ifWellFormed(() => findingCards(findings, message), [[], message]) : [[], message];
  const tables = [
    ...missedLines(result),
    ...ifWellFormed(() => sharpness(details)),
    ...ifWellFormed(() => (details.runs ? attempts(details.runs) : [])),
    ...ownCalls(result),
  ];
  for (const name of SHOWN_ELSEWHERE) delete details[name];
  const hasDetails = Object.values(details).some((item) => !isEmpty(item));
  // A test's long output must not push its command off the screen.
  const lines = rest.split("\n");
  const below = lines.splice(result.kind === "run" && lines.length > 12 ? 1 : lines.length);
  const failed = !cards.length && (result.status.fails || result.status.name === "flaky");
  return [
    ...cards,
    rest && output(lines.join("\n"), failed && !below.length),
    ...(again ? [el("h3", {}, "Reproduce"), commandBox(again)] : []),
    ...(below.length ? [el("h3", {}, "Output"), output(below.join("\n"), failed)] : []),
    ...(brief ? [] : tables),
    hasDetails && !brief && el("details", { class: "raw", open: !cards.length && !tables.length && "" }, el("summary", {}, "All details"), tree(details)),
  ];
}

/** Step through the results that pass the filters, worst first. */
function steppers(result) {
  const order = results.filter((each) => each.shown || each === result).sort(mostTellingFirst);
  return [["↑", "Previous result", -1], ["↓", "Next result", 1]].map(([text, label, step]) => {
    const next = order[order.indexOf(result) + step];
    const click = () => {
      openResult(next, "stepping");
      panel.querySelector(`[title="${label}"]:enabled`)?.focus();
    };
    return el("button", { click, title: label, "aria-label": label, disabled: !next && "" }, text);
  });
}

function fillPanel(status, controls, title, content) {
  const close = el("button", { class: "close", autofocus: "", click: closePanel }, "Close");
  panel.replaceChildren(el("div", {},
    el("div", { class: "heading" }, status, el("div", { class: "controls" }, controls, close)),
    el("h2", { id: "evidence-title" }, title),
    content));
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
}

function showEvidence() {
  if (!address.place.includes("/")) return panel.close();
  const [stage, ...words] = address.place.split("/").map(unescaped);
  const id = words.join("/");
  const namesakes = results.filter((each) => each.id === id);
  const matching = namesakes.filter((each) => each.stage === stage);
  const result = matching.includes(chosen) ? chosen : matching.sort(worstFirst)[0];
  if (result) {
    const status = [sign(result.status), el("b", {}, result.status.word), el("span", { class: "quiet" }, `${result.stage} · ${duration(result.seconds)}`)];
    return fillPanel(status, steppers(result), result.id, evidenceOf(result));
  }
  return fillPanel(el("b", { class: "alarm" }, "No such result"), [], id, [
    el("p", { role: "alert" }, `This report has no result of this name in the stage “${stage}”. The link may be from another run.`),
    ...(namesakes.length ? [el("h3", {}, "In other stages"), ...list(namesakes, 8)] : []),
  ]);
}

function openResult(result, kind) {
  chosen = result;
  address.go(placeOf(result), kind);
}

const closePanel = () => address.place.includes("/") && address.go("");

/** A catalogue cell that did not fail has no command of its own, but its id is enough. */
function rerunCommand(result, details) {
  const seed = details.evidence?.seeds?.[0];
  const isPlain = /^\w+\/\w+\/[\w:]+\/\w+\/\w+$/.test(result.id);
  return isPlain && `opvet check ${result.id}${/^\d+$/.test(seed) ? ` --seed ${seed}` : ""}`;
}

function startEvidence() {
  document.addEventListener("click", ({ target }) => {
    const source = target.closest("[data-result]");
    if (source) openResult(results[source.dataset.result]);
  });
  // Cells, marks and bars are not buttons, which would be slow to draw in thousands.
  document.addEventListener("keydown", (event) => {
    if (!["Enter", " "].includes(event.key) || !event.target.matches("main [tabindex]")) return;
    event.preventDefault();
    event.target.click();
  });
  panel.addEventListener("click", ({ target }) => target === panel && closePanel());
  panel.addEventListener("cancel", closePanel);
  panel.addEventListener("close", () => panel.open || closePanel());
}
