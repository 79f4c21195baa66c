// The CFU/mL tab: each sample's result, the counting rule, and an editable line for each plate.
import {
  askFolder,
  byId,
  changeFolder,
  enqueue,
  make,
  messageOf,
  setChildren,
  setOptions,
  state,
  tableRow,
  UNDO_STEPS,
  undoTitle,
} from "./shared.js";

const EXAMPLES = { sample: "milk 1", dilution: "1e-3", volume: "0.1 mL", replicate: "", count: "" };
/** @type {Map<string, HTMLTableRowElement>} The plates' lines, by folder, image and region. */
const lines = new Map();
/** @type {Set<HTMLTableRowElement>} */
const unsaved = new Set();

/** @type {(image: ImageSummary, region: string) => string} */
const plateName = (image, region) => (region ? `${image.name} [${region}]` : image.name);

export function showSamples() {
  const { images, samples, rules, rule, countable, control, notes } = state.folder;
  const results = samples.map((sample) => tableRow("td", Object.values(sample)));
  const first = samples.length
    ? tableRow("th", Object.keys(samples[0]))
    : tableRow("td", ["There are no samples yet."]);
  byId("results").replaceChildren(first, ...results);
  setOptions(byId("rule"), Object.fromEntries(Object.entries(rules).map(([name, { title }]) => [name, title])), rule);
  const controls = [["", "no control"], ...samples.map(({ Sample }) => [Sample, Sample])];
  setOptions(byId("control"), Object.fromEntries(controls), control);
  [byId("fewest"), byId("most")].forEach((input, index) => {
    if (input !== document.activeElement) input.value = String((countable ?? rules[rule].countable)[index]);
  });
  for (const step of UNDO_STEPS) {
    byId(`${step}-samples`).disabled = !state.folder[step];
    byId(`${step}-samples`).title = undoTitle(step, state.folder);
  }
  byId("sample-notes").replaceChildren(...notes.map((note) => make("li", {}, note)));
  const plates = images.flatMap((image) => image.regions.map((region) => ({ image, region })));
  setChildren(byId("plates").tBodies[0], plates.map(showLine));
}

/**
 * Update a plate's line and return it. Text that is being typed, or that the server refused, is not overwritten.
 * @param {{image: ImageSummary, region: RegionSummary}} plate
 * @param {number} index
 */
function showLine({ image, region }, index) {
  const id = `${state.folderKey} ${image.key} ${region.name}`;
  const line = lines.get(id) ?? makeLine(id, image, region.name, index === 0);
  const [name, count] = line.cells;
  lines.set(id, line);
  name.textContent = plateName(image, region.name);
  const noCount = image.isWaiting ? "waiting" : "none";
  count.textContent = region.tooNumerous ? "TNTC" : String(region.count ?? noCount);
  count.title = region.flags.join("\n");
  if (region.flags.length) count.append(" ", make("i", {}, "!"));
  for (const input of unsaved.has(line) ? [] : line.querySelectorAll("input")) {
    if (input !== document.activeElement) input.value = region.cells[input.name] ?? "";
  }
  return line;
}

/**
 * Build a plate's line. Until it is saved, its text is kept in localStorage, so that it survives a reload.
 * @param {string} id
 * @param {ImageSummary} image
 * @param {string} region
 * @param {boolean} showsExamples
 */
function makeLine(id, image, region, showsExamples) {
  /** @type {Record<string, string> | null} */
  const draft = JSON.parse(localStorage.getItem(id) ?? "null");
  const inputs = Object.entries(EXAMPLES).map(([name, example]) => {
    const placeholder = showsExamples && example ? `such as ${example}` : "";
    const ariaLabel = `${name} of ${plateName(image, region)}`;
    return make("input", { type: "text", name, value: draft?.[name] ?? "", placeholder, maxLength: 200, ariaLabel });
  });
  const note = make("td", {}, draft ? "Not saved yet; finish it and press Enter." : "");
  const line = make("tr", {}, make("td"), make("td"), ...inputs.map((input) => make("td", {}, input)), note);
  const typed = () => JSON.stringify(Object.fromEntries(inputs.map((input) => [input.name, input.value])));
  let sent = "";

  async function save() {
    const text = typed();
    if (!unsaved.has(line) || sent === text) return;
    sent = text;
    const cells = JSON.parse(text);
    // A line needs all three of these, or none: that clears it, or gives only a count.
    const missing = ["sample", "dilution", "volume"].filter((name) => !cells[name].trim());
    const verb = missing.length > 1 ? "are" : "is";
    note.textContent = missing.length % 3 ? `Not saved until the ${missing.join(" and the ")} ${verb} there.` : "";
    if (note.textContent) return;
    try {
      await enqueue(() => askFolder("/changes", "POST", { action: "sample", image: image.key, region, cells }));
    } catch (error) {
      sent = "";
      note.textContent = `Not saved: ${messageOf(error).replace(`${image.name}: `, "")}`;
      return;
    }
    if (text === typed()) {
      unsaved.delete(line);
      localStorage.removeItem(id);
    }
    state.refresh();
  }

  if (draft) unsaved.add(line);
  line.oninput = () => {
    unsaved.add(line);
    sent = "";
    localStorage.setItem(id, typed());
  };
  line.onchange = save;
  line.onkeydown = ({ key }) => {
    if (key === "Enter") save();
  };
  return line;
}

byId("rule-form").onchange = ({ target }) => {
  const range = [byId("fewest").valueAsNumber, byId("most").valueAsNumber];
  let countable = target === byId("control") ? state.folder.countable : range;
  if (target === byId("rule")) countable = null; // Another rule brings its own countable range.
  if (countable?.some(Number.isNaN)) return;
  changeFolder({ action: "rule", rule: byId("rule").value, control: byId("control").value, countable });
};
byId("rule-form").onsubmit = (event) => event.preventDefault();
for (const action of UNDO_STEPS) byId(`${action}-samples`).onclick = () => changeFolder({ action });
