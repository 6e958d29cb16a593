// The panel that shows all about one result. Its address ends in #STAGE/ID, to link to.

const panel = byId("evidence");
const SHOWN_ELSEWHERE = ["stage", "reproduce"];
const MOST_ITEMS = 200;
let detailLines;

const addressOf = (result) => `#${encodeURIComponent(result.stage)}/${encodeURIComponent(result.id).replaceAll("%2F", "/")}`;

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

function openEvidence(result) {
  const details = detailsOf(result);
  // Only the last line is ours: the lines above it may be a test's own output.
  const closing = /(?:^|\n)reproduce: (.+)$/.exec(result.message);
  const command = typeof details.reproduce === "string" ? details.reproduce : closing?.[1];
  const message = closing && closing[1] === command ? result.message.slice(0, closing.index) : result.message;
  const again = command ?? (result.kind === "check" && rerunCommand(result, details));
  for (const name of SHOWN_ELSEWHERE) delete details[name];
  panel.replaceChildren(el("div", {},
    el("div", { class: "heading" },
      sign(result.status),
      el("b", {}, result.status.word),
      el("span", { class: "quiet" }, `${result.stage} · ${duration(result.seconds)}`),
      el("button", { class: "close", autofocus: "", click: () => panel.close() }, "Close")),
    el("h2", { id: "evidence-title" }, result.id),
    message && el("pre", {}, message),
    again && [el("h3", {}, "Reproduce"), commandBox(again)],
    Object.values(details).some((item) => !isEmpty(item)) && [el("h3", {}, "Evidence"), tree(details)],
  ));
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  setAddress(addressOf(result));
}

/** A catalogue cell that did not fail has no command of its own, but its id is enough. */
function rerunCommand(result, details) {
  const seed = details.evidence?.seeds?.[0];
  const isPlain = /^\w+\/\w+\/[\w:]+\/\w+\/\w+$/.test(result.id);
  return isPlain && `opvet check ${result.id}${/^\d+$/.test(seed) ? ` --seed ${seed}` : ""}`;
}

function setAddress(hash) {
  try {
    history.replaceState(null, "", location.href.split("#")[0] + hash);
  } catch {
    // A sandboxed frame may not change its address.
  }
}

function followAddress() {
  const result = location.hash.includes("/") && results.find((each) => addressOf(each) === location.hash);
  if (result) openEvidence(result);
}

function startEvidence() {
  document.addEventListener("click", ({ target }) => {
    const source = target.closest("[data-result]");
    if (source) openEvidence(results[source.dataset.result]);
  });
  // Cells, marks and bars are not buttons, which would be slow to draw in thousands.
  document.addEventListener("keydown", (event) => {
    if (!["Enter", " "].includes(event.key) || !event.target.matches("main [tabindex]")) return;
    event.preventDefault();
    event.target.click();
  });
  panel.addEventListener("click", ({ target }) => target === panel && panel.close());
  panel.addEventListener("close", () => panel.open || setAddress(""));
  addEventListener("hashchange", followAddress);
  followAddress();
}
