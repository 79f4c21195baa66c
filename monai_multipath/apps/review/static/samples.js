// The tab of CFU/mL: each sample's result, the rule, and a line to fill in for each plate.
import { askFolder, attempt, byId, inTurn, make, setChildren, setOptions, state } from "./shared.js";

const CELLS = { sample: "milk 1", dilution: "1e-3", volume: "0.1 mL", replicate: "", count: "" };
const lines = new Map();
const send = (content) => attempt("action", inTurn(() => askFolder("/changes", "POST", content)).then(state.refresh));

export function showSamples() {
  const { images, samples, rules, rule, countable, control, notes } = state.folder;
  const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  const results = samples.map((sample) => row("td", Object.values(sample)));
  byId("results").replaceChildren(...(samples.length ? [row("th", Object.keys(samples[0])), ...results] : [row("td", ["There are no samples yet."])]));
  setOptions(byId("rule"), Object.fromEntries(Object.entries(rules).map(([name, { title }]) => [name, title])), rule);
  setOptions(byId("control"), Object.fromEntries([["", "no control"], ...samples.map(({ Sample }) => [Sample, Sample])]), control);
  [byId("fewest"), byId("most")].forEach((input, index) => {
    if (input !== document.activeElement) input.value = (countable ?? rules[rule].countable)[index];
  });
  for (const step of ["undo", "redo"]) {
    byId(`${step}-samples`).disabled = !state.folder[step];
    byId(`${step}-samples`).title = state.folder[step] ? `${step === "undo" ? "Undo" : "Redo"}: ${state.folder[step]}` : "";
  }
  byId("sample-notes").replaceChildren(...notes.map((note) => make("li", {}, note)));
  setChildren(byId("plates").tBodies[0], images.flatMap((image) => image.regions.map((region) => [image, region])).map(showLine));
}

// What is being typed, or was refused, is not overwritten.
function showLine([image, region], index) {
  const id = `${state.folderKey} ${image.key} ${region.name}`;
  if (!lines.has(id)) lines.set(id, makeLine(id, image, region.name, index));
  const line = lines.get(id);
  line.cells[0].textContent = region.name ? `${image.name} [${region.name}]` : image.name;
  line.cells[1].textContent = region.tooNumerous ? "TNTC" : (region.count ?? (image.isWaiting ? "waiting" : "none"));
  line.cells[1].title = region.flags.join("\n");
  if (region.flags.length) line.cells[1].append(" ", make("i", {}, "!"));
  for (const input of line.isDirty ? [] : line.querySelectorAll("input")) {
    if (input !== document.activeElement) input.value = region.cells[input.name] ?? "";
  }
  return line;
}

// A line that is not saved yet waits in the browser, so that it survives a reload.
function makeLine(id, image, region, index) {
  const [title, draft] = [region ? `${image.name} [${region}]` : image.name, JSON.parse(localStorage.getItem(id))];
  const inputs = Object.entries(CELLS).map(([name, example]) => {
    const placeholder = index ? "" : example && `such as ${example}`;
    return make("input", { type: "text", name, value: draft?.[name] ?? "", placeholder, maxLength: 200, ariaLabel: `${name} of ${title}` });
  });
  const [note, line] = [make("td", {}, draft ? "Not saved yet; finish it and press Enter." : ""), make("tr", { isDirty: Boolean(draft) }, make("td"), make("td"))];
  const typed = () => JSON.stringify(Object.fromEntries(inputs.map((input) => [input.name, input.value])));
  let sent = null;
  line.append(...inputs.map((input) => make("td", {}, input)), note);
  line.oninput = () => {
    [line.isDirty, sent] = [true, null];
    localStorage.setItem(id, typed());
  };
  line.onchange = async () => {
    if (!line.isDirty || sent === typed()) return;
    const [text, cells] = [(sent = typed()), JSON.parse(sent)];
    const missing = ["sample", "dilution", "volume"].filter((name) => !cells[name].trim());
    note.textContent = missing.length % 3 ? `Not saved until the ${missing.join(" and the ")} ${missing.length > 1 ? "are" : "is"} there.` : "";
    if (note.textContent) return;
    try {
      await inTurn(() => askFolder("/changes", "POST", { action: "sample", image: image.key, region, cells }));
    } catch (error) {
      [sent, note.textContent] = [null, `Not saved: ${error.message.replace(`${image.name}: `, "")}`];
      return;
    }
    if (text === typed()) {
      line.isDirty = false;
      localStorage.removeItem(id);
    }
    state.refresh();
  };
  line.onkeydown = ({ key }) => void (key === "Enter" && line.onchange());
  return line;
}

// Another rule brings its own range.
byId("rule-form").onchange = ({ target }) => {
  const range = [byId("fewest").valueAsNumber, byId("most").valueAsNumber];
  const countable = target.id === "rule" ? null : target.id === "control" ? state.folder.countable : range;
  if (countable?.some(Number.isNaN)) return;
  send({ action: "rule", rule: byId("rule").value, control: byId("control").value, countable });
};
byId("rule-form").onsubmit = (event) => event.preventDefault();
for (const action of ["undo", "redo"]) byId(`${action}-samples`).onclick = () => send({ action });
