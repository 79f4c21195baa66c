// Find more like this: follows a search, and holds its offers until the user accepts or discards them.
import { askFolder, byId, counted, enqueue, make, messageOf, objectNoun, state, swatch } from "./shared.js";

const FEWEST_EXAMPLES = 2;
const POLL_MILLISECONDS = 150;
export const [ADD_COLOUR, REMOVE_COLOUR] = ["#2ee6ff", "#ff453a"];

/** @type {{redraw(): void, relist(): void, say(text: string, refused?: boolean): void}} The editor and the list set these. */
export const hooks = { redraw() {}, relist() {}, say() {} };

/** @type {SearchProgress | null} */
let search = null;
/** @type {Map<string, BriefOffer[]>} The offers so far, by image key. */
let found = new Map();
/** @type {Set<number>} The numbers of the offers that the user has left out. */
let declined = new Set();
/** @type {{state: string, offers: (Offer & {outline?: Path2D})[]}} Those of the image in the editor. */
let shown = { state: "", offers: [] };
/** @type {ImageView | null} */
let view = null;
/** Counts the searches, so that the answers to an earlier one are ignored. */
let turn = 0;
let isBusy = false;

/** The slider runs from fewer offers to more, so it holds the likeness below 0. */
const leastLikeness = () => -byId("likeness").valueAsNumber;
/** @param {BriefOffer} offer */
const isChosen = ([number, likeness]) => likeness >= leastLikeness() && !declined.has(number);

/**
 * Count the chosen offers.
 * @param {BriefOffer[]} offers
 */
function tally(offers = []) {
  const chosen = offers.filter(isChosen);
  const removed = chosen.filter(([, , removes]) => removes).length;
  return { added: chosen.length - removed, removed };
}

/**
 * Return the text beside an image's count in the list, such as "+12 −3".
 * @param {string} key
 */
export function badge(key) {
  const { added, removed } = tally(found.get(key));
  return [added && `+${added}`, removed && `−${removed}`].filter(Boolean).join(" ");
}

/** Return the offers to draw on the image in the editor. */
export const offers = () =>
  shown.offers
    .filter(({ likeness }) => likeness >= leastLikeness())
    .map((offer) => ({ ...offer, isDeclined: declined.has(offer.number) }));

/** @param {Offer} offer One to leave out, or to take back in. */
export function toggle({ number }) {
  if (!declined.delete(number)) declined.add(number);
  refresh();
}

function refresh() {
  hooks.redraw();
  hooks.relist();
}

/** Forget the search and its offers. */
export function discard() {
  if (search?.isRunning) askFolder(`/similar/${search.key}`, "DELETE").catch(() => {});
  [search, found, declined, shown] = [null, new Map(), new Set(), { state: "", offers: [] }];
  turn += 1;
}

/** @param {unknown} error */
function fail(error) {
  discard();
  refresh();
  hooks.say(messageOf(error), true);
}

/** @param {boolean} everywhere */
async function find(everywhere) {
  discard();
  const [own, key] = [turn, view?.brief.key];
  try {
    /** @type {SearchProgress} It waits for the clicks that are still on their way. */
    let progress = await enqueue(() => askFolder(`/images/${key}/similar`, "POST", { everywhere }));
    while (own === turn) {
      search = progress;
      if (progress.problems.length) throw new Error(progress.problems.join(" "));
      for (const image of progress.images) found.set(image.key, image.offers);
      if (progress.images.length) refresh();
      else show(view);
      if (!progress.isRunning) return;
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      progress = await askFolder(`/similar/${progress.key}?known=${found.size}`);
    }
  } catch (error) {
    if (own === turn) fail(error);
  }
}

/** Fetch the outlines of the shown image's offers whenever it has changed, since a change can overtake some. */
async function loadOffers() {
  const key = view?.brief.key ?? "";
  const wanted = search && found.has(key) ? `${key} ${view?.version} ${view?.edits} ${search.searched > 0}` : "";
  if (wanted === shown.state) return;
  const own = { state: wanted, offers: wanted && shown.state.startsWith(key) ? shown.offers : [] };
  shown = own;
  if (!wanted) return;
  try {
    /** @type {Offer[]} */
    const answer = await askFolder(`/similar/${search?.key}/${key}`);
    if (own !== shown) return;
    own.offers = answer.map((offer) => ({ ...offer, outline: offer.path ? new Path2D(offer.path) : undefined }));
    found.set(
      key,
      answer.map(({ number, likeness, removes }) => [number, likeness, removes]),
    );
    refresh();
  } catch (error) {
    if (own === shown) fail(error);
  }
}

async function accept() {
  const choice = { image: view?.brief.key, likeness: leastLikeness(), declined: [...declined] };
  const address = `/similar/${search?.key}`;
  isBusy = true;
  show(view);
  try {
    /** @type {{added: number, removed: number, images: number}} */
    const { added, removed, images } = await enqueue(() => askFolder(address, "POST", choice));
    discard();
    await state.refresh();
    hooks.say(`Added ${added} and removed ${removed} in ${counted(images, "image")}. Undo takes all of that back.`);
  } catch (error) {
    hooks.say(messageOf(error), true);
  } finally {
    isBusy = false;
    refresh();
  }
}

/**
 * Update the box beside the image.
 * @param {ImageView | null} next The image in the editor.
 */
export function show(next) {
  view = next;
  loadOffers();
  const { added = 0, removed = 0 } = (view?.objects && view.examples) || {};
  const hasEnough = Math.max(added, removed) >= FEWEST_EXAMPLES;
  byId("similar").hidden = !(added || removed || search);
  byId("examples").hidden = !(added || removed);
  const done = [added && `added ${added}`, removed && `removed ${removed}`].filter(Boolean).join(" and ");
  byId("examples-text").textContent = `You ${done}. ${hasEnough ? "Look for others" : "It takes two of a kind."}`;
  byId("find-here").hidden = !hasEnough;
  byId("find-all").hidden = !hasEnough || state.folder.images.length < 2;
  byId("offers").hidden = !search;
  if (!search) return;
  const tallies = [...found.values()].map(tally).filter((each) => each.added + each.removed);
  /** @type {(kind: "added" | "removed", verb: string, colour: string) => HTMLElement} */
  const line = (kind, verb, colour) => {
    const count = tallies.reduce((sum, each) => sum + each[kind], 0);
    return make("span", { hidden: !count }, swatch(colour), `${counted(count, objectNoun())} to ${verb}`);
  };
  const where = search.total > 1 ? `In ${tallies.length} of ${counted(search.searched, "image")}. ` : "";
  let text = `${where}Click one to leave it out.`;
  if (!tallies.length)
    text = search.isRunning ? "Looking…" : "Nothing is alike enough. Slide to More, or give more examples.";
  byId("offer-counts").replaceChildren(line("added", "add", ADD_COLOUR), line("removed", "remove", REMOVE_COLOUR));
  byId("offer-text").textContent = [text, ...search.notes].join(" ");
  byId("searching").hidden = !search.isRunning || search.total < 2;
  byId("search-progress").value = search.searched / search.total;
  byId("accept").disabled = isBusy || search.isRunning || !tallies.length;
}

byId("find-here").onclick = () => find(false);
byId("find-all").onclick = () => find(true);
byId("stop-search").onclick = () => askFolder(`/similar/${search?.key}`, "DELETE").catch(fail);
byId("likeness").oninput = refresh;
byId("accept").onclick = accept;
byId("decline").onclick = () => {
  discard();
  refresh();
};
