// The editor: the image that is shown, its outlines, and the tools that correct them.
import * as positive from "./positive.js";
import { chosenDish, chosenDivision, chosenRegions, showDivision } from "./regions.js";
import { dragged, rimPath, vesselAt } from "./rim.js";
import {
  askFolder,
  attempt,
  byId,
  changeFolder,
  enqueue,
  isStale,
  make,
  messageOf,
  objectNoun,
  state,
  swatch,
  UNDO_STEPS,
  undoTitle,
} from "./shared.js";
import * as similar from "./similar.js";

const [RIM_COLOUR, EXCLUDED_COLOUR, UNCOUNTED_COLOUR] = ["#4696ff", "#ff3cdc", "#bbbbbb"];
/** A click within this many screen pixels of a tiny object hits it. */
const CLICK_TOLERANCE = 7;

/** @type {Record<string, (view: EditableView) => string>} How to use each tool. */
const HINTS = {
  click: () =>
    `Click ${state.folder.isPlates ? "a" : "an"} ${objectNoun()} to remove it, or one that was missed to add it. Scroll or pinch to zoom.`,
  split: ({ stack }) =>
    stack
      ? "Drag a line between two that lie side by side. For two above each other, click in the slice where the second begins."
      : "Drag a line between two that are outlined as one, or click them.",
  merge: ({ stack }) =>
    `Drag from one piece to the others that belong to it${stack ? ", or click one and then, in any slice, the other" : ""}.`,
  draw: ({ stack }) => `Drag all the way round it${stack ? ", to redraw it in this slice" : ""}.`,
  exclude: () => "Drag round an area in which nothing should count. Click it to take it back in.",
  rim: ({ vessels }) =>
    "Drag a rim to resize it, or its middle to move it. Drag from the middle of a missed dish to its rim." +
    (vessels.length > 1 ? " Click a false one to remove it." : ""),
  divide: (view) =>
    ({
      whole: "Choose how to divide the image. Each region gets a count of its own.",
      sectors: "Click or drag to a border between two sectors, to turn them.",
      grid: "Drag from one corner of the grid to the opposite one, to place it.",
      drawn: "Drag round a region to add it, or click one to remove it.",
    })[chosenDivision(view).kind],
  name: () => `Choose the ${hasClasses() ? "class" : "name"} above. Then click an object, or drag round several.`,
};

/** @type {Filter} */
const NO_FILTER = {
  least_diameter: 0,
  largest_diameter: 0,
  least_roundness: 0,
  least_confidence: 0,
  exclude_edge: false,
};
/** The limit that each slider sets. */
const SLIDERS = /** @type {const} */ ([
  ["size", "least_diameter"],
  ["largest", "largest_diameter"],
  ["roundness", "least_roundness"],
  ["confidence", "least_confidence"],
]);

const viewer = new Viewer(byId("stage"));
const toolButtons = [...byId("tools").querySelectorAll("button")].filter((button) => button.dataset.tool);
/** @type {{onchange(state: EditorState): void}} The panel beside the editor sets this. */
export const hooks = { onchange() {} };

/** @type {ImageSummary | null} */
let summary = null;
/** @type {ImageView | null} The server's latest answer about the image. */
let view = null;
/** @type {EditorObject[]} */
let objects = [];
/** @type {string[]} The model's outlines as SVG paths, in the order of their ids. */
let modelPaths = [];
/** @type {Map<number, Path2D>} Parsed outlines by id, kept from one answer to the next. */
let paths = new Map();
/** @type {Path2D[]} */
let regionPaths = [];
/** @type {EditorObject | null} The doubtful object that the user is being asked about. */
let doubt = null;
/** @type {number | null} In a stack, the slice that is wanted. */
let slice = null;
/** @type {number | null} In a stack, the id of the first of two objects to merge. */
let picked = null;
/** @type {Set<number>} Removals that the server has not answered yet. */
let removing = new Set();
/** @type {Set<Point>} Additions that the server has not answered yet. */
let adding = new Set();
/** @type {Shape[]} The covered area, nuclei and foci. */
let overlays = [];
/** @type {OfferShape[]} What "Find more like this" offers to add and to remove. */
let offers = [];
let filters = { ...NO_FILTER };
let tool = "click";
let byKeyboard = false;
let pendingChanges = 0;
let detailTimer = 0;

const hasClasses = () => Object.keys(state.folder.classes).length > 0;
const chosenClass = () => Number(byId("kind").value) || null;
/** Return the view if the image can be corrected. */
const editable = () => (view?.objects ? view : null);

/** Show a message below the image; by default, how to use the tool. */
export function say(text = "", refused = false) {
  const hint = view && (view.objects ? HINTS[tool](view) : "This result can be looked at, but not corrected.");
  byId("hint").textContent = text || hint;
  byId("hint").className = refused ? "refused" : "";
}

export function close() {
  summary = view = doubt = slice = picked = null;
  [objects, removing, adding, byKeyboard] = [[], new Set(), new Set(), false];
  [overlays, offers] = [[], []];
  viewer.show(1, 1, []);
  positive.setChannels(null);
}

/** @param {ImageSummary} image */
export function open(image) {
  close();
  summary = image;
  redraw();
  say();
  load();
}

/**
 * Load the image again if another browser tab, or a background job, has changed it.
 * @param {ImageSummary} image
 * @param {number} edits
 */
export function update(image, edits) {
  if (!pendingChanges && (view?.edits !== edits || JSON.stringify(image) !== JSON.stringify(summary))) {
    summary = image;
    load();
  }
}

const query = () => `version=${view?.version ?? ""}${slice === null ? "" : `&slice=${slice}`}`;
/** @param {string} parameters */
const photoAddress = (parameters) =>
  `api/${state.folderKey}/images/${summary?.key}/photo?${parameters}${view?.stack ? `&slice=${view.stack.slice}` : ""}`;

/** @param {() => boolean} isNeeded Asked when the request's turn comes. */
function load(isNeeded = () => true) {
  if (!summary) return;
  const { key, count } = summary;
  if (count === null) return redraw();
  const request = async () => {
    if (key === summary?.key && isNeeded()) setView(key, await askFolder(`/images/${key}?${query()}`));
  };
  attempt("image", enqueue(request));
}

/** @param {number} index */
function showSlice(index) {
  if (!view?.stack) return;
  slice = Math.max(0, Math.min(index, view.stack.slices - 1));
  load(() => view?.stack?.slice !== slice);
}

/**
 * Follow a view's slice. The last slice's photo stays on the screen until this one's has loaded.
 * @param {ImageView} next
 * @param {ImageView | null} before
 */
function setSlice({ stack, picture, brief: { key } }, before) {
  slice = stack ? (slice ?? stack.slice) : null;
  if (!stack) return;
  paths = new Map();
  byId("slice").max = String(stack.slices - 1);
  byId("slice").value = String(slice);
  byId("slice-text").value = `${stack.slice + 1} of ${stack.slices}`;
  if (before?.stack?.slice === stack.slice && !picture) return;
  const image = new Image();
  image.onload = () => {
    if (key !== summary?.key || stack.slice !== view?.stack?.slice) return;
    viewer.layers = [{ image }];
    viewer.paint();
    viewer.onmove();
  };
  image.src = photoAddress("side=1600");
}

/**
 * Turn the view's columns into one object for each row.
 * @param {EditableView} view
 */
function objectsOf({ objects: table, added, stack }) {
  const columns = Object.entries(table);
  return table.id.map((id, index) => {
    if (!paths.has(id)) paths.set(id, new Path2D(added[id] ?? modelPaths[id - 1] ?? ""));
    /** @type {Record<string, unknown>} */
    const object = { path: paths.get(id), index, isShown: !stack || id in added };
    for (const [name, values] of columns) object[name] = values?.[index];
    return /** @type {EditorObject} */ (/** @type {unknown} */ (object));
  });
}

/**
 * Show the server's answer about an image, unless another image has been opened since.
 * @param {string} key
 * @param {ImageView} answer
 */
function setView(key, answer) {
  if (key !== summary?.key) return;
  const before = view;
  [view, summary] = [answer, answer.brief];
  if (answer.picture) {
    [paths, modelPaths] = [new Map(), answer.paths ?? []];
    const { photo, outlines, size } = answer.picture;
    const layers = [photo, outlines].flatMap((src) =>
      src ? { image: Object.assign(new Image(), { src }), isOutlines: src === outlines } : [],
    );
    viewer.show(...size, layers);
    // The server starts the model now, so that the first click on a missed object is answered quickly.
    if (answer.objects && !answer.stack) askFolder(`/images/${key}/prepare`, "POST").catch(() => {});
    say();
  }
  setSlice(answer, before);
  objects = answer.objects ? objectsOf(answer) : [];
  regionPaths = answer.objects ? answer.regions.map(({ path }) => new Path2D(path)) : [];
  positive.setChannels(answer);
  if (answer.objects) showDivision(answer);
  overlays = answer.objects ? answer.overlays.map(({ path, colour }) => ({ path: new Path2D(path), colour })) : [];
  filters = { ...(answer.objects ? answer.filter : NO_FILTER) };
  const sizes = objects.map((object) => object.diameter).sort((a, b) => a - b);
  byId("size").max = String(Math.max(filters.least_diameter, 1.5 * (sizes[Math.floor(0.9 * sizes.length)] ?? 1)));
  byId("largest").max = String(1.1 * Math.max(filters.largest_diameter, sizes.at(-1) ?? 1));
  for (const [id, name] of SLIDERS) byId(id).value = String(filters[name]);
  if (!filters.largest_diameter) byId("largest").value = byId("largest").max;
  byId("edge").checked = Boolean(filters.exclude_edge);
  byId("more-filters").open ||= Boolean(filters.largest_diameter || filters.least_roundness || filters.exclude_edge);
  for (const step of UNDO_STEPS) byId(step).title = undoTitle(step, answer);
  redraw();
}

/** @param {EditorObject} object */
const passesFilters = (object) =>
  object.confirmed ||
  (object.diameter >= filters.least_diameter &&
    object.diameter <= (filters.largest_diameter || Infinity) &&
    object.roundness >= filters.least_roundness &&
    object.confidence >= filters.least_confidence &&
    !(filters.exclude_edge && object.onEdge));
/** @param {EditorObject} object */
const isKept = (object) => object.inPlace && passesFilters(object) && !removing.has(object.id);
/** @param {EditorObject} object */
const isCounted = (object) => object.inRegion && isKept(object);
const doubts = () => objects.filter((object) => object.doubtful && isCounted(object));

/** Return whether a slider has moved or a click is on its way. Only then does the page count for itself. */
function isAheadOfServer() {
  if (!view?.objects) return false;
  const isFiltering = JSON.stringify(filters) !== JSON.stringify(view.filter);
  return isFiltering || removing.size + adding.size > 0;
}

/** Return the folder's colour groups, and any that were named on this image since the folder was last read. */
function groupNames() {
  const own = new Set(objects.flatMap((object) => object.group || []));
  const known = state.folder.colours;
  return known.length || own.size > 1 || tool === "name" ? [...new Set([...known, ...own])].sort() : [];
}

/** @param {string} name */
const groupColour = (name) => (Object.hasOwn(state.folder.outlines, name) ? state.folder.outlines[name] : "white");

/**
 * @param {EditorObject} object
 * @param {string[]} groups
 */
function outlineColour(object, groups) {
  const channel = positive.chosen();
  if (!view?.objects || !isCounted(object)) return UNCOUNTED_COLOUR;
  if (object.id === picked) return "white";
  if (channel) return positive.colourOf(channel, channel.values[object.index]);
  if (hasClasses()) return view.palette[object.colour];
  // In a stack each object has its own hue, by which it can be followed through the slices.
  if (view.stack) return `oklch(0.8 0.17 ${(137.5 * object.id) % 360})`;
  return object.group && groups.includes(object.group) ? groupColour(object.group) : view.palette[object.colour];
}

/**
 * @param {string[]} groups
 * @param {Record<string, number>} stored The server's count of each.
 */
function showGroups(groups, stored) {
  const tallies = groups.map((name) => {
    let count = Object.hasOwn(stored, name) ? stored[name] : 0;
    if (isAheadOfServer()) count = objects.filter((object) => object.group === name && isCounted(object)).length;
    return make("span", { hidden: !count }, swatch(groupColour(name)), `${count} ${name}`);
  });
  byId("groups").replaceChildren(...tallies);
  if (isStale(byId("colours"), groups)) byId("colours").replaceChildren(...groups.map((name) => new Option(name)));
}

function showControls() {
  const canEdit = Boolean(editable());
  const canName = hasClasses() || Boolean(view?.objects?.code?.length);
  for (const button of toolButtons) {
    button.disabled = !canEdit;
    if (button.dataset.tool !== "name") continue;
    button.textContent = hasClasses() ? "Classes" : "Colours";
    button.hidden = !canName;
  }
  byId("slice-bar").hidden = !view?.stack;
  byId("legend").hidden = Boolean(view?.stack) && !hasClasses();
  byId("divide-bar").hidden = tool !== "divide" || !canEdit;
  byId("name-bar").hidden = tool !== "name" || !canName || hasClasses();
  for (const step of UNDO_STEPS) byId(step).disabled = !view?.[step];
  const { least_diameter, largest_diameter, least_roundness, least_confidence } = canEdit ? filters : NO_FILTER;
  /** @param {number} diameter */
  const length = (diameter) => (diameter ? `${diameter} ${editable()?.unit.replace("um", "µm")}` : "any");
  byId("filters").disabled = !canEdit;
  byId("size-text").value = length(least_diameter);
  byId("largest-text").value = length(largest_diameter);
  byId("roundness-text").value = String(least_roundness || "any");
  byId("confidence-text").value = least_confidence ? `${Math.round(100 * least_confidence)}%` : "any";
  byId("tracking").hidden = !summary?.series;
  byId("track").checked = state.folder.track;
}

/** @param {Record<string, string>} measures */
function showMeasures(measures) {
  byId("measures").replaceChildren(
    ...Object.entries(measures).map(([title, value]) => make("span", {}, `${title}: `, make("b", {}, value))),
    ...(editable()?.overlays ?? []).map(({ colour, title }) => make("span", {}, swatch(colour), title)),
  );
}

/**
 * Name each object's track, and after it the track that it comes from.
 * @param {EditorObject[]} shown
 */
function trackLabels(shown) {
  const size = Math.max(viewer.width, viewer.height) / 60;
  return shown
    .filter(({ track }) => track)
    .map(({ track, parent, x, y, reach }) => ({
      text: parent ? `${track} (${parent})` : String(track),
      x,
      y,
      size: Math.min(size, reach / 2),
    }));
}

/** Give each offer its outline. One to remove takes that of its object. */
function offerShapes() {
  const wanted = similar.offers();
  const byNumber = new Map(wanted.length ? objects.filter(isKept).map((object) => [object.id, object]) : []);
  return wanted.flatMap((offer) => {
    const { x = 0, y = 0, reach = 0 } = byNumber.get(offer.removes) ?? offer;
    const outline = offer.outline ?? byNumber.get(offer.removes)?.path;
    return outline ? { ...offer, outline, x, y, reach } : [];
  });
}

function redraw() {
  if (!summary) return;
  similar.show(view);
  offers = offerShapes();
  const groups = editable() ? groupNames() : [];
  const shown = objects.filter((object) => object.isShown && object.inPlace && !removing.has(object.id));
  viewer.shapes = shown.map((object) => ({
    ...object,
    colour: outlineColour(object, groups),
    dashed: !isCounted(object) || (view?.stack && object.doubtful),
  }));
  viewer.shapes.unshift(...overlays);
  viewer.labels = [...(editable()?.regions.filter(({ text }) => text) ?? []), ...trackLabels(shown)];
  viewer.draws = tool !== "click" && Boolean(editable());
  viewer.paint();
  showGroups(groups, summary.groups);
  showMeasures(summary.measures);
  showControls();
  positive.showPositive((index) => !editable() || isCounted(objects[index]));
  const left = doubts();
  doubt = left.find((object) => object.id === doubt?.id) ?? null;
  const count = isAheadOfServer() ? objects.filter(isCounted).length + adding.size : summary.count;
  hooks.onchange({ image: summary, count, doubtful: left.length, isAsking: Boolean(doubt), edits: view?.edits });
}

/**
 * Send a change of this image or, with `image: ""`, of all images.
 * @param {Change | (() => Change)} content A function is called once the earlier changes have been answered.
 * @param {() => void} settle Called when the server has answered, whatever it says.
 * @returns {Promise<boolean>} Whether the change was made.
 */
export async function change(content, settle = () => {}) {
  if (!summary) return false;
  const { key } = summary;
  const seen = { image: key, version: view?.version ?? "", slice: view?.stack?.slice ?? 0 };
  pendingChanges += 1;
  return enqueue(async () => {
    try {
      const body = { ...seen, ...(typeof content === "function" ? content() : content) };
      const shown = key === summary?.key ? `shown=${key}&${query()}` : "";
      /** @type {Promise<ImageView>} */
      const request = askFolder(`/changes?${shown}`, "POST", body);
      const answer = await request.finally(settle);
      if (body.image === "") state.refresh();
      if (!shown) return true;
      setView(key, answer);
      say({ undo: `Undone: ${answer.redo}.`, redo: `Done again: ${answer.undo}.` }[body.action]);
      return true;
    } catch (error) {
      say(messageOf(error), true);
      load();
      return false;
    } finally {
      pendingChanges -= 1;
    }
  });
}

/**
 * Remove an object from the screen at once, and then on the server.
 * @param {EditorObject} object
 */
function remove(object) {
  const pending = removing.add(object.id);
  change({ action: "remove", ids: [object.id] }, () => pending.delete(object.id));
  redraw();
}

/**
 * Ring a missed object at once. The server then outlines it.
 * @param {Point} point
 */
function add(point) {
  const pending = adding.add(point);
  change({ action: "add", points: [point], kind: chosenClass() }, () => pending.delete(point));
  redraw();
}

/**
 * @param {Point} point
 * @returns {EditorObject | undefined}
 */
function objectAt([x, y]) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  const tolerance = CLICK_TOLERANCE / viewer.zoom;
  /** @param {EditorObject} object */
  const distance = (object) => Math.hypot(object.x - x, object.y - y);
  const near = objects.filter(
    (object) => object.isShown && isKept(object) && distance(object) < Math.max(object.reach, tolerance),
  );
  const tiny = near.filter((object) => distance(object) < tolerance && object.reach < 2 * tolerance);
  return (
    near.find((object) => context?.isPointInPath(object.path, 2 * x, 2 * y, "evenodd")) ??
    tiny.sort((a, b) => distance(a) - distance(b))[0]
  );
}

/** @param {Point} point */
function offerAt([x, y]) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  const inside = offers.find(({ outline }) => context?.isPointInPath(outline, 2 * x, 2 * y, "evenodd"));
  if (inside || objectAt([x, y])) return inside;
  return offers.find((offer) => Math.hypot(offer.x - x, offer.y - y) < CLICK_TOLERANCE / viewer.zoom);
}

/**
 * In a stack, two clicks merge two objects, which may lie in different slices.
 * @param {Point} point
 */
function pickToMerge(point) {
  const [first, id] = [picked, objectAt(point)?.id ?? null];
  picked = first ? null : id;
  if (first && id && id !== first) change({ action: "merge", points: [point], ids: [first, id] });
  redraw();
}

/**
 * Place a division. A click in another dish only chooses that dish.
 * @param {EditableView} view
 * @param {Point[]} points
 */
function divideAt(view, points) {
  const dish = view.vessels.length > 1 ? view.vessels[vesselAt(view.vessels, points[0])]?.name : undefined;
  const [regions, isOther] = [chosenRegions(), dish !== undefined && dish !== chosenDish()];
  if (isOther) showDivision(view, dish);
  if (isOther && points.length === 1) say();
  else change({ action: "divide", points, regions });
}

/**
 * A drag moves, resizes or adds a dish. A click removes one of several.
 * @param {EditableView} view
 * @param {Point[]} points
 */
function changeRim({ vessels }, points) {
  if (points.length > 1) {
    const moved = dragged(vessels, points);
    vessels[moved.index] = { ...moved, name: vessels[moved.index]?.name ?? "" };
    say("Counting within the new rim…");
    change({ action: "rim", rim: moved.rim, vessel: moved.index });
  } else if (vessels.length > 1) change({ action: "rim", vessel: vesselAt(vessels, points[0]) });
}

/** @param {Point[]} points A click or a stroke. */
function applyTool(points) {
  if (!view?.objects) return;
  if (tool === "click") {
    const [offer, hit] = [offerAt(points[0]), objectAt(points[0])];
    if (offer) similar.toggle(offer);
    else if (hit) remove(hit);
    else add(points[0]);
  } else if (tool === "merge" && view.stack && points.length === 1) pickToMerge(points[0]);
  else if (tool === "divide") divideAt(view, points);
  else if (tool === "rim") changeRim(view, points);
  else if (tool === "name")
    change({ action: tool, points, kind: chosenClass(), colour: hasClasses() ? "" : byId("colour").value });
  else change({ action: tool, points, kind: chosenClass() });
}

/** Zoom in on the next doubtful object, or show the whole image if none is left. */
function nextDoubt(after = doubt) {
  const left = doubts().filter((object) => object.id !== after?.id);
  doubt = left.find((object) => object.id > (after?.id ?? 0)) ?? left[0] ?? null;
  if (doubt && view?.stack) showSlice(doubt.slice);
  if (doubt) viewer.centre(doubt.x, doubt.y, Math.min(...viewer.middle) / Math.max(4 * doubt.reach, viewer.width / 25));
  else viewer.fit();
  redraw();
}

/** @param {boolean} keep */
function decideDoubt(keep) {
  const object = doubt;
  if (!object) return;
  if (keep) {
    object.doubtful = false;
    change({ action: "confirm", ids: [object.id] });
  } else remove(object);
  nextDoubt(object);
}

/** @param {HTMLButtonElement} chosen */
function chooseTool(chosen) {
  tool = chosen.dataset.tool ?? tool;
  picked = null;
  for (const button of toolButtons) button.ariaPressed = String(button === chosen);
  say();
  redraw();
}

/**
 * Handle a key, and return whether it was one of the editor's.
 * @param {KeyboardEvent} event
 */
export function key(event) {
  const letter = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    if (letter === "z" || letter === "y") change({ action: letter === "y" || event.shiftKey ? "redo" : "undo" });
    return letter === "z" || letter === "y";
  }
  const button = toolButtons[Number(letter) - 1];
  const entersImage = byKeyboard && !(/** @type {Element} */ (event.target).matches("button, a, summary"));
  const shortcuts = {
    d: () => nextDoubt(),
    k: () => decideDoubt(true),
    x: () => decideDoubt(false),
    o: () => byId("outlines").click(),
    ",": () => showSlice((slice ?? 0) - 1),
    ".": () => showSlice((slice ?? 0) + 1),
    enter: entersImage ? () => applyTool([viewer.toImage(viewer.middle)]) : null,
  };
  const action = button?.offsetParent ? () => button.click() : new Map(Object.entries(shortcuts)).get(letter);
  action?.();
  if (action || !viewer.key(event)) return Boolean(action);
  byKeyboard = true;
  viewer.stage.focus({ preventScroll: true });
  return true;
}

/**
 * @param {Point} centre
 * @param {number} radius
 */
function circle([x, y], radius) {
  const path = new Path2D();
  path.arc(2 * x, 2 * y, 2 * radius, 0, 2 * Math.PI);
  return path;
}

/** @param {Point[]} points */
const polyline = (points, end = "") =>
  new Path2D(
    `M${points
      .flat()
      .map((value) => 2 * value)
      .join(" ")}${end}`,
  );

/** @param {Path2D} path */
function drawBold(path, colour = "white", dashed = false) {
  viewer.line(path, "#000a", 4, dashed);
  viewer.line(path, colour, 2, dashed);
}

// Above the objects lie the rims or regions, the excluded areas, and whatever the user is doing.
viewer.onpaint = (context) => {
  if (!view?.objects) return;
  const stroke = viewer.stroke && viewer.stroke.length > 1 ? viewer.stroke : null;
  if (viewer.outlines) {
    /** @type {Rim[]} */
    const rims = [...view.vessels];
    const moved = tool === "rim" && stroke && dragged(rims, stroke);
    if (moved) rims[moved.index] = moved;
    for (const path of tool === "rim" ? rims.map(rimPath) : regionPaths) drawBold(path, RIM_COLOUR, tool === "rim");
    for (const area of view.exclusions) {
      context.fillStyle = "#0007";
      context.fill(polyline(area, "z"), "evenodd");
      drawBold(polyline(area, "z"), EXCLUDED_COLOUR, true);
    }
    for (const { outline, removes, isDeclined, x, y, reach } of offers) {
      const colour = removes ? similar.REMOVE_COLOUR : similar.ADD_COLOUR;
      if (!isDeclined) drawBold(outline, colour);
      else if (!removes) viewer.line(outline, UNCOUNTED_COLOUR, 1, true);
      // A sign beside it tells the two kinds apart without their colours.
      const arm = 7 / viewer.zoom;
      const [left, top] = [2 * x + 0.7 * reach + 1.5 * arm, 2 * y - 0.7 * reach - 1.5 * arm];
      const [across, down] = [`M${left - arm} ${top}h${2 * arm}`, `M${left} ${top - arm}v${2 * arm}`];
      if (!isDeclined) drawBold(new Path2D(removes ? across : across + down), colour);
    }
  }
  if (stroke && tool !== "rim") drawBold(polyline(stroke));
  for (const point of adding) drawBold(circle(point, 8 / viewer.zoom));
  if (doubt) drawBold(circle([doubt.x, doubt.y], doubt.reach + 8 / viewer.zoom), "white", true);
  if (!byKeyboard) return;
  const [[x, y], arm] = [viewer.toImage(viewer.middle), 9 / viewer.zoom];
  drawBold(
    polyline([
      [x - arm, y],
      [x + arm, y],
      [x, y],
      [x, y - arm],
      [x, y + arm],
    ]),
  );
};

/** Return the channel to show alone, or 0. A section's DAB is judged on the section itself. */
const shownChannel = () => Number(positive.chosen()?.number) || 0;

/** Fetch the part in view at the screen's resolution, since the stored picture is small. */
function loadDetail() {
  const [stored] = viewer.layers;
  const sharpness = viewer.zoom * devicePixelRatio;
  const channel = shownChannel();
  if (!editable() || !stored) return;
  if (!channel && stored.image.naturalWidth >= viewer.width * Math.min(1, sharpness)) return;
  const box = viewer.box.map((value, index) => (index < 2 ? Math.floor(value) : Math.ceil(value)));
  const side = Math.ceil(Math.max(box[2] - box[0], box[3] - box[1]) * sharpness);
  const image = new Image();
  image.onload = () => {
    if (viewer.layers[0] === stored && channel === shownChannel()) viewer.layers = [stored, { image, box }];
    viewer.paint();
  };
  image.src = photoAddress(`side=${side}&box=${box.join("&box=")}${channel ? `&channel=${channel}` : ""}`);
}

viewer.onmove = () => {
  byId("fit").textContent = `${Math.round(100 * viewer.zoom)}%`;
  clearTimeout(detailTimer);
  detailTimer = setTimeout(loadDetail, 120);
};
viewer.ontap = (point) => {
  byKeyboard = false;
  applyTool([point]);
};
viewer.onstroke = applyTool;

/** @returns {Change} One that applies the chosen dish's division more widely. */
const sameDivision = () => ({ action: "divide", division: view?.objects && chosenDivision(view) });

/** @returns {Change} One that sorts all objects into colour groups, after those that the user has named. */
function sortByExamples() {
  const named = objects.filter(({ named, code, group }) => named && code && group);
  return { action: "sort", examples: Object.fromEntries(named.map(({ code, group }) => [code, group])) };
}

for (const button of toolButtons) button.onclick = () => chooseTool(button);
for (const action of UNDO_STEPS) byId(action).onclick = () => change({ action });
const filterChange = () => ({ action: "filter", ...filters, unit: editable()?.unit });
for (const [id, name] of SLIDERS) {
  byId(id).oninput = () => {
    const isLifted = id === "largest" && byId(id).valueAsNumber > 0.99 * Number(byId(id).max);
    filters[name] = isLifted ? 0 : Number(byId(id).valueAsNumber.toPrecision(2));
    redraw();
  };
  byId(id).onchange = () => change(filterChange());
}
byId("edge").onchange = () => {
  filters.exclude_edge = byId("edge").checked;
  change(filterChange());
};
byId("filter-all").onclick = () => change({ ...filterChange(), image: "" });
byId("track").onchange = () => {
  state.folder.track = byId("track").checked;
  changeFolder({ action: "track", on: state.folder.track });
};
byId("divide-bar").onchange = ({ target }) => {
  if (target !== byId("dish")) change({ action: "divide", regions: chosenRegions(), region: chosenDish() });
  else if (view?.objects) {
    showDivision(view);
    say();
  }
};
byId("divide-dishes").onclick = () => change(sameDivision);
byId("divide-all").onclick = () => change(() => ({ ...sameDivision(), image: "" }));
byId("slice").oninput = () => showSlice(byId("slice").valueAsNumber);
byId("sort").onclick = () => change(sortByExamples);
byId("sort-all").onclick = () => change(() => ({ ...sortByExamples(), image: "" }));
similar.hooks.redraw = redraw;
similar.hooks.say = say;
positive.hooks.change = change;
positive.hooks.onslide = redraw;
positive.hooks.onpick = () => {
  viewer.layers = viewer.layers.filter(({ box }) => !box);
  viewer.onmove();
  redraw();
};
byId("next-doubt").onclick = () => nextDoubt();
byId("keep").onclick = () => decideDoubt(true);
byId("drop-doubt").onclick = () => decideDoubt(false);
byId("zoom-in").onclick = () => viewer.zoomBy(1.5);
byId("zoom-out").onclick = () => viewer.zoomBy(1 / 1.5);
byId("fit").onclick = () => viewer.fit();
byId("outlines").onchange = () => {
  viewer.outlines = byId("outlines").checked;
  viewer.paint();
};
