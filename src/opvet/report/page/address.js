// All that the reader has chosen is in the address: #PLACE?NAME=VALUE&...
// The place is a section, or the STAGE/ID of the open result. Controls only change the address,
// and the page then follows it, so that Back, Forward, a reload and a link all do the same.

const address = {
  place: "",
  choices: new URLSearchParams(),
  lastChange: null,

  get(name) {
    return this.choices.get(name) ?? "";
  },
  spell(place = this.place) {
    return `#${place}${String(this.choices) && `?${this.choices}`}`;
  },
  read() {
    const [, place, choices] = /^#?([^?]*)\??(.*)/.exec(location.hash);
    Object.assign(this, { place, choices: new URLSearchParams(choices), lastChange: null });
    follow();
  },
  /** Changes of one `kind` in a row, such as keystrokes, are one step of the history. */
  write(kind) {
    try {
      const url = location.href.split("#")[0] + this.spell().replace(/^#$/, "");
      if (url !== location.href) history[kind && kind === this.lastChange ? "replaceState" : "pushState"](null, "", url);
    } catch {
      // A sandboxed frame may not change its address.
    }
    this.lastChange = kind;
    follow();
  },
  go(place, kind) {
    this.place = place;
    this.write(kind);
  },
  choose(choices, kind) {
    for (const [name, value] of Object.entries(choices)) {
      if (value) this.choices.set(name, value);
      else this.choices.delete(name);
    }
    // A reload should not jump to a section that the reader has left.
    this.go("", kind);
  },
};

const placeOf = (result) => `${encodeURIComponent(result.stage)}/${encodeURIComponent(result.id).replaceAll("%2F", "/")}`;

/** Chat programs and browsers differ in which characters of a link they escape. */
function unescaped(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** The menus, by their names in the address. The first option of each is its default. */
const menus = new Map();

function bindMenu(name, select) {
  menus.set(name, select);
  select.addEventListener("change", () => address.choose({ [name]: select.selectedIndex ? select.value : "" }));
}

/** A labelled menu of [value, text] pairs. */
function menu(section, label, options) {
  const select = el("select", { "aria-label": label, autocomplete: "off" }, options.map(([value, text]) => el("option", { value }, text)));
  bindMenu(`${section.id}.${label.toLowerCase()}`, select);
  return { select, node: el("label", {}, label, select) };
}
