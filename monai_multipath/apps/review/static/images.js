// The list of images, and the panel beside the one that is shown.
import { askFolder, attempt, byId, counted, inTurn, make, setChildren, setOptions, state, thing } from "./shared.js";
import * as editor from "./editor.js";
import { showGrowth, showRegions } from "./regions.js";

const rows = new Map();
const ORDERS = {
  name: () => 0,
  fewest: (a, b) => rank(a) - rank(b) || 0,
  most: (a, b) => rank(b) - rank(a) || 0,
  newest: (a, b) => b.position - a.position,
  flagged: (a, b) => needsLook(b) - needsLook(a),
};
const rank = (image) => (image.tooNumerous ? Infinity : (image.count ?? -1));
const sorted = () => state.folder.images.toSorted(ORDERS[byId("order").value]);
const discard = (image, on) => attempt("action", inTurn(() => askFolder("/changes", "POST", { action: "discard", image, on })).then(state.refresh));
const needsLook = (image) => !image.done && !image.isWaiting && Boolean(image.flags.length || image.error);
const listed = () => sorted().filter((image) => !rows.get(image.key).hidden);

export function closeImage() {
  state.shownKey = null;
  editor.close();
}

export function showImages() {
  const { images, edits, classes, legend, discarded, notes } = state.folder;
  images.forEach(showRow);
  setChildren(byId("rows"), sorted().map((image) => rows.get(image.key)));
  const left = Object.entries(discarded).map(([name, key]) => make("li", {}, `${name} `, make("button", { className: "link", onclick: () => discard(key, false) }, "Put back")));
  const others = notes.filter((note) => !note.endsWith("removed by a person")).map((note) => make("li", {}, note));
  byId("left-out").lastChild.replaceChildren(...left, ...others);
  byId("left-out").firstChild.textContent = `Left out (${left.length + others.length})`;
  byId("left-out").hidden = !left.length && !others.length;
  byId("open-count").textContent = `Only those to check (${images.filter(needsLook).length})`;
  setOptions(byId("kind"), classes, byId("kind").value);
  byId("kind").hidden = !Object.keys(classes).length;
  byId("legend").replaceChildren(...Object.entries(legend).map(([text, colour]) => {
    const swatch = make("i");
    swatch.style.borderColor = colour;
    return make("span", {}, swatch, text);
  }));
  const shown = images.find((image) => image.key === state.shownKey);
  if (shown) editor.update(shown, edits);
  else if (images.length) open(images.find(needsLook) ?? images[0]);
}

function showRow(image) {
  if (!rows.has(image.key)) rows.set(image.key, make("button", {}, make("i"), make("span"), make("b")));
  const row = rows.get(image.key);
  row.children[1].textContent = image.name;
  row.onclick = () => open(image);
  row.title = [image.name, ...image.flags, image.error].filter(Boolean).join("\n");
  row.className = image.done ? "done" : needsLook(image) ? "open" : "";
  row.firstChild.textContent = image.done ? "✓" : needsLook(image) ? "!" : "";
  row.lastChild.textContent = image.tooNumerous ? "TNTC" : (image.count ?? (image.isWaiting ? "…" : "–"));
  row.hidden = !image.name.toLowerCase().includes(byId("search").value.toLowerCase()) || (byId("only-open").checked && !needsLook(image));
}

function open(image) {
  rows.get(state.shownKey)?.removeAttribute("aria-current");
  state.shownKey = image.key;
  rows.get(state.shownKey).ariaCurrent = true;
  if (innerWidth > 900) rows.get(state.shownKey).scrollIntoView({ block: "nearest" });
  editor.open(image);
}

function browse(step) {
  const images = listed();
  if (images.length) open(images.at((images.findIndex((image) => image.key === state.shownKey) + step) % images.length));
}

// The flagged images come first, and then the others that are not done.
async function finish() {
  const key = state.shownKey;
  if (!(await editor.change({ action: "done" })) || key !== state.shownKey) return;
  const images = sorted();
  const place = images.findIndex((image) => image.key === key);
  const others = [...images.slice(place + 1), ...images.slice(0, place)].filter((image) => !image.done && image.count !== null);
  if (others.length) open(others.find(needsLook) ?? others[0]);
  else editor.say("All images are done.");
}

// `count` runs ahead of the server's while a slider moves or a change is on its way.
editor.hooks.onchange = (image, count, doubts, edits) => {
  const isTyped = image.countedBy === "sheet";
  const total = isTyped || image.regions[0].name ? image.count : count;
  showRegions(image, editor.change, edits);
  showGrowth(image);
  byId("name").textContent = image.name;
  byId("count").textContent = image.tooNumerous ? "TNTC" : (total?.toLocaleString("en") ?? "No count");
  byId("things").textContent = total === null || image.tooNumerous ? "" : counted(total, thing()).split(" ")[1];
  const [low, high] = image.range;
  const notes = [
    isTyped && (image.regions[0].name ? "It includes counts that were typed in." : "This was typed in, and takes the place of the outlines' count."),
    image.count !== null && (image.countedBy !== "model" || total !== image.modelCount || image.tooNumerous)
      ? `The model counted ${image.modelCount}.`
      : low !== high && `Likely ${low} to ${high}.`,
    ...image.notes.map((note) => `${note[0].toUpperCase()}${note.slice(1)}.`),
  ];
  byId("beside").textContent = notes.filter(Boolean).join(" ");
  const flags = image.flags.map((flag) => make("li", {}, make("b", {}, flag), state.folder.advice[flag] ?? ""));
  byId("flags").replaceChildren(...flags, ...(image.error ? [make("li", {}, image.error)] : []));
  byId("doubts").hidden = !doubts.left;
  byId("doubt-text").textContent = doubts.isShown
    ? `Is the ringed one ${state.folder.isPlates ? "a colony" : "real"}? ${doubts.left} to go.`
    : `The model is unsure of ${counted(doubts.left, thing())}.`;
  byId("next-doubt").textContent = doubts.isShown ? "Skip" : "Show me";
  byId("verdict").hidden = !doubts.isShown;
  byId("too-numerous").checked = image.tooNumerous;
  byId("too-numerous").disabled = byId("done").disabled = image.count === null;
  byId("done-text").hidden = !image.done;
  byId("done-text").firstChild.textContent = image.done && `Marked as done on ${new Date(image.done).toLocaleString()}.`;
  if (rows.has(image.key)) showRow({ ...image, count: total });
};

byId("search").oninput = byId("only-open").onchange = () => state.folder.images.forEach(showRow);
byId("order").onchange = showImages;
byId("discard").onclick = () => discard(state.shownKey, true);
byId("done").onclick = finish;
byId("reopen").onclick = () => editor.change({ action: "done", on: false });
byId("too-numerous").onchange = ({ target }) => editor.change({ action: "too numerous", on: target.checked });
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("select, input:not([type=checkbox], [type=range])");
  const isSliding = event.target.matches("[type=range]") && /^(Arrow|Page)/.test(event.key);
  if (byId("images").hidden || isTyping || isSliding || event.altKey) return;
  const own = { pageup: () => browse(-1), pagedown: () => browse(1), n: finish }[event.key.toLowerCase()];
  if (own && !event.ctrlKey && !event.metaKey) own();
  else if (!editor.key(event)) return;
  event.preventDefault();
});
