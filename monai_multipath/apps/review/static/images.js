// The list of images, and the panel beside the one that is shown.
import * as editor from "./editor.js";
import { showGrowth, showRegions } from "./regions.js";
import {
  byId,
  changeFolder,
  counted,
  inside,
  make,
  objectNoun,
  setChildren,
  setOptions,
  state,
  swatch,
} from "./shared.js";
import * as similar from "./similar.js";

/** @type {Map<string, HTMLButtonElement>} The list's rows, by image key. */
const rows = new Map();
/** @type {Record<string, (a: ImageSummary, b: ImageSummary) => number>} The server sends the images by name. */
const ORDERS = {
  name: () => 0,
  fewest: (a, b) => rank(a) - rank(b) || 0,
  most: (a, b) => rank(b) - rank(a) || 0,
  newest: (a, b) => b.position - a.position,
  flagged: (a, b) => Number(needsReview(b)) - Number(needsReview(a)),
};
/** @param {ImageSummary} image */
const rank = (image) => (image.tooNumerous ? Infinity : (image.count ?? -1));
/** @param {ImageSummary} image */
const needsReview = (image) => !image.done && !image.isWaiting && Boolean(image.flags.length || image.error);
const sorted = () => state.folder.images.toSorted(ORDERS[byId("order").value]);
/** @type {(key: string, on: boolean) => void} */
const discard = (key, on) => changeFolder({ action: "discard", image: key, on });

export function closeImage() {
  state.shownKey = "";
  similar.discard();
  editor.close();
}

export function showImages() {
  const { images, edits, classes, legend } = state.folder;
  setChildren(byId("rows"), sorted().map(showRow));
  showLeftOut();
  byId("open-count").textContent = `Only those to check (${images.filter(needsReview).length})`;
  setOptions(byId("kind"), classes, byId("kind").value);
  byId("kind").hidden = !Object.keys(classes).length;
  byId("legend").replaceChildren(
    ...Object.entries(legend).map(([text, colour]) => make("span", {}, swatch(colour), text)),
  );
  const shown = images.find((image) => image.key === state.shownKey);
  if (shown) editor.update(shown, edits);
  else if (images.length) open(images.find(needsReview) ?? images[0]);
}

function showLeftOut() {
  const removed = Object.entries(state.folder.discarded).map(([name, key]) => {
    const button = make("button", { className: "link", onclick: () => discard(key, false) }, "Put back");
    return make("li", {}, `${name} `, button);
  });
  const notes = state.folder.notes.filter((note) => !note.endsWith("removed by a person"));
  const items = [...removed, ...notes.map((note) => make("li", {}, note))];
  inside(byId("left-out"), "ul").replaceChildren(...items);
  inside(byId("left-out"), "summary").textContent = `Left out (${items.length})`;
  byId("left-out").hidden = !items.length;
}

/**
 * Update an image's row in the list, and return it.
 * @param {ImageSummary} image
 */
function showRow(image) {
  const row = rows.get(image.key) ?? make("button", {}, make("i"), make("span"), make("small"), make("b"));
  const [mark, name, offers, count] = row.children;
  rows.set(image.key, row);
  row.onclick = () => open(image);
  row.title = [image.name, ...image.flags, image.error].filter(Boolean).join("\n");
  if (image.done) [row.className, mark.textContent] = ["done", "✓"];
  else [row.className, mark.textContent] = needsReview(image) ? ["open", "!"] : ["", ""];
  name.textContent = image.name;
  offers.textContent = similar.badge(image.key);
  const noCount = image.isWaiting ? "…" : "–";
  count.textContent = image.tooNumerous ? "TNTC" : String(image.notCountable ? "none" : (image.count ?? noCount));
  const matches = image.name.toLowerCase().includes(byId("search").value.toLowerCase());
  row.hidden = !matches || (byId("only-open").checked && !needsReview(image));
  return row;
}

/** @param {ImageSummary} image */
function open(image) {
  rows.get(state.shownKey)?.removeAttribute("aria-current");
  state.shownKey = image.key;
  rows.get(image.key)?.setAttribute("aria-current", "true");
  // On a narrow screen the list lies below the image, which must stay in view.
  if (innerWidth > 900) rows.get(image.key)?.scrollIntoView({ block: "nearest" });
  editor.open(image);
}

/** @param {number} step 1 for the next image in the list, or -1 for the one before. */
function browse(step) {
  const images = sorted().filter((image) => !rows.get(image.key)?.hidden);
  const next = images.at((images.findIndex((image) => image.key === state.shownKey) + step) % images.length);
  if (next) open(next);
}

/** Mark the image as done, and open the next that is not. Flagged images come first. */
async function finish() {
  const key = state.shownKey;
  if (!(await editor.change({ action: "done" })) || key !== state.shownKey) return;
  const images = sorted();
  const place = images.findIndex((image) => image.key === key);
  const others = [...images.slice(place + 1), ...images.slice(0, place)].filter(
    (image) => !image.done && image.count !== null,
  );
  if (others.length) open(others.find(needsReview) ?? others[0]);
  else editor.say("All images are done.");
}

/**
 * Return the sentences below the count: where it came from, how sure it is, and the image's notes.
 * @param {ImageSummary} image
 * @param {number | null} total
 */
function aboutCount(image, total) {
  const [low, high] = image.range;
  const sentences = [];
  if (image.countedBy === "sheet") {
    sentences.push(
      image.regions[0].name
        ? "It includes counts that were typed in."
        : "This was typed in, and takes the place of the outlines' count.",
    );
  }
  const isCorrected =
    image.countedBy !== "model" || total !== image.modelCount || image.tooNumerous || image.notCountable;
  if (image.count !== null && isCorrected) sentences.push(`The model counted ${image.modelCount}.`);
  else if (low !== high) sentences.push(`Likely ${low} to ${high}.`);
  return [...sentences, ...image.notes.map((note) => `${note[0].toUpperCase()}${note.slice(1)}.`)].join(" ");
}

editor.hooks.onchange = ({ image, count, doubtful, isAsking, edits }) => {
  const total = image.countedBy === "sheet" || image.regions[0].name ? image.count : count;
  showRegions(image, editor.change, edits);
  showGrowth(image);
  byId("name").textContent = image.name;
  const verdict = (image.tooNumerous && "TNTC") || (image.notCountable && "Not countable");
  byId("count").textContent = verdict || (total?.toLocaleString("en") ?? "No count");
  byId("things").textContent = total === null || verdict ? "" : counted(total, objectNoun()).split(" ")[1];
  byId("beside").textContent = aboutCount(image, total);
  const flags = image.flags.map((flag) => make("li", {}, make("b", {}, flag), state.folder.advice[flag] ?? ""));
  byId("flags").replaceChildren(...flags, ...(image.error ? [make("li", {}, image.error)] : []));
  byId("doubts").hidden = !doubtful;
  const question = `Is the ringed one ${state.folder.isPlates ? "a colony" : "real"}? ${doubtful} to go.`;
  byId("doubt-text").textContent = isAsking ? question : `The model is unsure of ${counted(doubtful, objectNoun())}.`;
  byId("next-doubt").textContent = isAsking ? "Skip" : "Show me";
  byId("verdict").hidden = !isAsking;
  byId("too-numerous").checked = image.tooNumerous;
  byId("too-numerous").disabled = byId("done").disabled = image.count === null;
  byId("done-text").hidden = !image.done;
  inside(byId("done-text"), "span").textContent =
    image.done && `Marked as done on ${new Date(image.done).toLocaleString()}.`;
  if (rows.has(image.key)) showRow({ ...image, count: total });
};

similar.hooks.relist = () => {
  for (const [key, row] of rows) inside(row, "small").textContent = similar.badge(key);
};
byId("search").oninput = byId("only-open").onchange = () => state.folder.images.forEach(showRow);
byId("order").onchange = showImages;
byId("discard").onclick = () => discard(state.shownKey, true);
byId("done").onclick = finish;
byId("reopen").onclick = () => editor.change({ action: "done", on: false });
byId("too-numerous").onchange = () => editor.change({ action: "too numerous", on: byId("too-numerous").checked });
window.addEventListener("keydown", (event) => {
  const target = /** @type {Element} */ (event.target);
  const isTyping = target.matches("select, input:not([type=checkbox], [type=range])");
  const isSliding = target.matches("[type=range]") && /^(Arrow|Page)/.test(event.key);
  if (byId("images").hidden || isTyping || isSliding || event.altKey) return;
  const action = { pageup: () => browse(-1), pagedown: () => browse(1), n: finish }[event.key.toLowerCase()];
  if (action && !event.ctrlKey && !event.metaKey) action();
  else if (!editor.key(event)) return;
  event.preventDefault();
});
