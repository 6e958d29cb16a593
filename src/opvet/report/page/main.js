// The filters, and the order of events.

const [search, stageMenu, clear] = ["search", "stage", "clear"].map(byId);
const chips = [...document.querySelectorAll(".chip")];
const pressed = () => chips.filter((chip) => chip.ariaPressed === "true").map((chip) => chip.dataset.status);

const filters = {
  /** Set the controls from the address. A value that this report lacks is shown and applied as none. */
  read() {
    if (search.value !== address.get("q")) search.value = address.get("q");
    for (const [name, select] of menus) select.selectedIndex = Math.max(0, [...select.options].findIndex(({ value }) => value === address.get(name)));
    for (const chip of chips) chip.ariaPressed = address.get("status").split(" ").includes(chip.dataset.status);
    this.words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.stage = stageMenu.value;
    this.statuses = pressed();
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
  calls: (section) => callsView(section, filters),
  matrix: (section) => matrixView(section, ["check", "shadow"]),
  support: (section) => matrixView(section, ["support"]),
  accuracy: accuracyView,
  timeline: timelineView,
  coverage: coverageView,
  tuning: tuningView,
  results: resultsView,
  notes: () => () => true,
}).flatMap(([name, setUp]) => {
  const section = byId(name);
  const draw = section && setUp(section);
  return draw ? [{ section, draw, link: el("a", {}, section.querySelector("h2").textContent) }] : [];
});

/** The sections that explain a failure come before those in which all is well. */
function putFailuresFirst() {
  const sections = { shadow: ["calls", "matrix"], check: ["calls", "matrix"], support: ["support"], cover: ["coverage"], tuning: ["tuning"], run: ["timeline"] };
  const failed = new Set(results.filter((result) => result.status.fails).map((result) => result.kind));
  const first = ["failures", "changes", ...Object.entries(sections).flatMap(([kind, names]) => (failed.has(kind) ? names : []))];
  const rank = ({ section }) => (first.includes(section.id) ? first.indexOf(section.id) : first.length);
  views.sort((a, b) => rank(a) - rank(b));
  document.querySelector("main").append(...views.map((view) => view.section));
  document.querySelector("nav").append(...views.map((view) => view.link));
}

/** Make the page what the address says. A view is drawn again only if a choice of its own has changed. */
function follow() {
  filters.read();
  const shown = results.filter((result) => (result.shown = filters.admit(result)));
  for (const view of views) {
    const { section, draw, link } = view;
    const choices = JSON.stringify([...address.choices].filter(([name]) => !name.includes(".") || name.startsWith(`${section.id}.`)));
    if (choices !== view.choices) link.hidden = section.hidden = !draw(shown);
    view.choices = choices;
    link.href = address.spell(section.id);
  }
  clear.hidden = !filters.any;
  byId("matches").textContent = `${filters.any ? `${NUMBERS.format(shown.length)} of ` : ""}${plural(results.length, "result")}`;
  showEvidence();
}

const scrollToPlace = () => views.find(({ section }) => section.id === address.place)?.section.scrollIntoView();

bindMenu("stage", stageMenu);
search.addEventListener("input", () => address.choose({ q: search.value }, "typing"));
for (const chip of chips) {
  chip.addEventListener("click", () => {
    chip.ariaPressed = chip.ariaPressed !== "true";
    address.choose({ status: pressed().join(" ") });
  });
}
clear.addEventListener("click", () => {
  address.choose({ q: "", stage: "", status: "" });
  search.focus();
});
for (const { section, link } of views) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    address.go(section.id);
    scrollToPlace();
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || panel.open || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
addEventListener("popstate", () => address.read());

putFailuresFirst();
startEvidence();
byId("plain").remove();
byId("toolbar").hidden = !results.length;
address.read();
scrollToPlace();
