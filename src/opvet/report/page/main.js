// The filters, and the order of events.

const [search, stageMenu, clear] = ["search", "stage", "clear"].map(byId);
const chips = [...document.querySelectorAll(".chip")];

const filters = {
  read() {
    this.words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.stage = stageMenu.value;
    this.statuses = chips.filter((chip) => chip.ariaPressed === "true").map((chip) => chip.dataset.status);
    this.any = Boolean(this.words.length || this.stage || this.statuses.length);
  },
  admit(result) {
    if (this.stage && result.stage !== this.stage) return false;
    if (this.statuses.length && !this.statuses.includes(result.status?.name)) return false;
    return this.words.every((word) => (result.text ??= `${result.id}\n${result.message}`.toLowerCase()).includes(word));
  },
};

const views = Object.entries({
  failures: failuresView,
  changes: (section) => changesView(section, filters),
  matrix: (section) => matrixView(section, "check"),
  support: (section) => matrixView(section, "support"),
  accuracy: accuracyView,
  timeline: timelineView,
  coverage: coverageView,
  tuning: tuningView,
  results: resultsView,
  notes: () => () => true,
}).flatMap(([name, setUp]) => {
  const section = byId(name);
  const draw = section && setUp(section);
  return draw ? [{ section, draw, link: el("a", { href: `#${name}` }, section.querySelector("h2").textContent) }] : [];
});

function refresh() {
  filters.read();
  const shown = results.filter((result) => (result.shown = filters.admit(result)));
  for (const { section, draw, link } of views) link.hidden = section.hidden = !draw(shown);
  clear.hidden = !filters.any;
  byId("matches").textContent = `${filters.any ? `${NUMBERS.format(shown.length)} of ` : ""}${plural(results.length, "result")}`;
}

search.addEventListener("input", refresh);
stageMenu.addEventListener("change", refresh);
for (const chip of chips) {
  chip.addEventListener("click", () => {
    chip.ariaPressed = chip.ariaPressed !== "true";
    refresh();
  });
}
clear.addEventListener("click", () => {
  search.value = stageMenu.value = "";
  for (const chip of chips) chip.ariaPressed = false;
  refresh();
  search.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || panel.open || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});

document.querySelector("nav").append(...views.map((view) => view.link));
refresh();
byId("plain").remove();
byId("toolbar").hidden = !results.length;
startEvidence();
