// The image that is shown: its photo and outlines, and the tools that change them.
import { askFolder, attempt, byId, inTurn, make, state, thing } from "./shared.js";
import * as positive from "./positive.js";
import { chosenDish, chosenDivision, chosenRegions, showDivision } from "./regions.js";
import { dragged, rimPath, vesselAt } from "./rim.js";

const HINTS = {
  click: () => `Click ${thing() === "colony" ? "a colony" : "an object"} to remove it, or one that was missed to add it. Scroll or pinch to zoom.`,
  split: () => (view.stack ? "Drag a line between two that lie side by side. For two above each other, click in the slice where the second begins." : "Drag a line between two that are outlined as one, or click them."),
  merge: () => `Drag from one piece to the others that belong to it${view.stack ? ", or click one and then, in any slice, the other" : ""}.`,
  draw: () => `Drag all the way round it${view.stack ? ", to redraw it in this slice" : ""}.`,
  exclude: () => "Drag round an area in which nothing should count. Click it to take it back in.",
  rim: () => `Drag a rim to resize it, or its middle to move it. Drag from the middle of a missed dish to its rim.${view.vessels.length > 1 ? " Click a false one to remove it." : ""}`,
  divide: () => ({
    sectors: "Click or drag to a border between two sectors, to turn them.",
    grid: "Drag from one corner of the grid to the opposite one, to place it.",
    drawn: "Drag round a region to add it, or click one to remove it.",
  })[chosenDivision(view).kind] ?? "Choose how to divide the image. Each region gets a count of its own.",
  name: () => `Choose the ${hasClasses() ? "class" : "name"} above. Then click an object, or drag round several.`,
};
const [RIM, EXCLUDED, LEFT_OUT, NEAR_MISS] = ["#4696ff", "#ff3cdc", "#bbbbbb", 7];
const hasClasses = () => Object.keys(state.folder.classes ?? {}).length > 0;
const viewer = new Viewer(byId("stage"));
export const hooks = { onchange() {} };
// `brief` is the image's line in the list, `view` is the server's last word on it, and `objects` follow from that.
let brief, view, objects, paths, modelPaths, doubt, filters, detailTimer;
// In a stack: the slice that is wanted, and the object that was clicked to be merged.
let [slice, picked] = [null, null];
let [tool, byKeyboard, waiting, removing, adding] = ["click", false, 0, new Set(), new Set()];

export function say(text = "", refused = false) {
  byId("hint").textContent = text || (view?.objects ? HINTS[tool]() : view ? "This result can be looked at, but not corrected." : "");
  byId("hint").className = refused ? "refused" : "";
}

export function close() {
  [brief, view, objects, doubt, slice, picked, byKeyboard] = [null, null, [], null, null, null, false];
  [removing, adding] = [new Set(), new Set()];
  viewer.show(1, 1, []);
  positive.takeChannels(null);
}

export function open(image) {
  close();
  brief = image;
  redraw();
  say();
  load();
}

// Another tab, or a job, may have changed the image.
export function update(image, edits) {
  if (!waiting && (view?.edits !== edits || JSON.stringify(image) !== JSON.stringify(brief))) {
    brief = image;
    load();
  }
}

const query = () => `version=${view?.version ?? ""}${slice === null ? "" : `&slice=${slice}`}`;
const photoAddress = (more) => `api/${state.folderKey}/images/${brief.key}/photo?${more}${view.stack ? `&slice=${view.stack.slice}` : ""}`;

function load(isNeeded = () => true) {
  const { key, count } = brief;
  if (count === null) return redraw();
  attempt("image", inTurn(async () => key === brief?.key && isNeeded() && take(key, await askFolder(`/images/${key}?${query()}`))));
}

function showSlice(index) {
  if (!view?.stack) return;
  slice = Math.max(0, Math.min(index, view.stack.slices - 1));
  load(() => view?.stack?.slice !== slice);
}

// The last slice stays on the screen until this one has come.
function takeSlice(before) {
  byId("slice-bar").hidden = !view.stack;
  if (!view.stack) return void (slice = null);
  slice ??= view.stack.slice;
  paths = new Map();
  [byId("slice").max, byId("slice").value, byId("slice-text").value] = [view.stack.slices - 1, slice, `${view.stack.slice + 1} of ${view.stack.slices}`];
  if (before?.stack?.slice === view.stack.slice && !view.picture) return;
  const [image, key, index] = [new Image(), brief.key, view.stack.slice];
  image.onload = () => {
    if (key !== brief?.key || index !== view?.stack?.slice) return;
    viewer.layers = [{ image }];
    viewer.paint();
    viewer.onmove();
  };
  image.src = photoAddress("side=1600");
}

function take(key, answer) {
  if (key !== brief?.key) return;
  const before = view;
  [view, brief] = [answer, answer.brief];
  if (answer.picture) {
    [paths, modelPaths] = [new Map(), answer.paths];
    const { photo, outlines, size } = answer.picture;
    const layer = (src) => ({ image: Object.assign(new Image(), { src }), isOutlines: src === outlines });
    viewer.show(...size, [photo, outlines].filter(Boolean).map(layer));
    if (view.objects && !view.stack) askFolder(`/images/${key}/prepare`, "POST").catch(() => {});
    say();
  }
  takeSlice(before);
  const columns = Object.entries(view.objects ?? {});
  objects = (view.objects?.id ?? []).map((id, index) => {
    if (!paths.has(id)) paths.set(id, new Path2D(view.added[id] ?? modelPaths[id - 1] ?? ""));
    const object = { path: paths.get(id), index, isShown: !view.stack || id in view.added };
    for (const [name, values] of columns) object[name] = values[index];
    return object;
  });
  positive.takeChannels(view);
  if (view.divisions) showDivision(view);
  for (const region of view.regions ?? []) region.outline = new Path2D(region.path);
  filters = { least_diameter: view.leastDiameter ?? 0, unit: view.unit, least_confidence: view.leastConfidence ?? 0 };
  const sizes = objects.map((object) => object.diameter).sort((a, b) => a - b);
  byId("size").max = Math.max(filters.least_diameter, 1.5 * (sizes[Math.floor(0.9 * sizes.length)] ?? 1));
  [byId("size").value, byId("confidence").value] = [filters.least_diameter, filters.least_confidence];
  for (const step of ["undo", "redo"]) byId(step).title = view[step] ? `${step === "undo" ? "Undo" : "Redo"}: ${view[step]}` : "";
  redraw();
}

const passes = (object) => object.confirmed || (object.diameter >= filters.least_diameter && object.confidence >= filters.least_confidence);
const stands = (object) => object.inPlace && passes(object) && !removing.has(object.id);
const counts = (object) => object.inRegion && stands(object);
// Every number is the tables', except while a slider moves or a click is on its way.
const isAhead = () => Boolean(view?.objects) && (removing.size + adding.size > 0 || filters.least_diameter !== view.leastDiameter || filters.least_confidence !== view.leastConfidence);
const doubts = () => objects.filter((object) => object.doubtful && counts(object));

// The folder's colours, and any that were named on this image since the folder was last read.
function groupNames() {
  const [own, known] = [new Set(objects.map((object) => object.group).filter(Boolean)), state.folder.colours ?? []];
  return known.length || own.size > 1 || tool === "name" ? [...new Set([...known, ...own])].sort() : [];
}

const outlineOf = (name) => (Object.hasOwn(state.folder.outlines, name) ? state.folder.outlines[name] : "white");

function colourOf(object, groups) {
  const channel = positive.chosen();
  if (!counts(object)) return LEFT_OUT;
  if (object.id === picked) return "white";
  if (channel) return positive.COLOURS[positive.isPositive(channel, channel.values[object.index]) ? "positive" : "negative"];
  if (view.stack && !hasClasses()) return `oklch(0.8 0.17 ${(137.5 * object.id) % 360})`;
  return groups.includes(object.group) && !hasClasses() ? outlineOf(object.group) : view.palette[object.colour];
}

function showGroups(groups) {
  const tallies = groups.map((name) => (isAhead() ? objects.filter((object) => object.group === name && counts(object)).length : Object.hasOwn(brief.groups, name) ? brief.groups[name] : 0));
  byId("groups").replaceChildren(...groups.map((name, index) => {
    const swatch = make("i");
    swatch.style.borderColor = outlineOf(name);
    return make("span", { hidden: !tallies[index] }, swatch, `${tallies[index]} ${name}`);
  }));
  if (byId("colours").shown !== String(groups)) byId("colours").replaceChildren(...groups.map((name) => new Option(name)));
  byId("colours").shown = String(groups);
}

function redraw() {
  const [shown, groups] = [objects.filter((object) => object.isShown && object.inPlace && !removing.has(object.id)), view?.objects ? groupNames() : []];
  viewer.shapes = shown.map((object) => ({ ...object, colour: colourOf(object, groups), dashed: !counts(object) || (view.stack && object.doubtful) }));
  viewer.labels = view?.regions?.filter(({ text }) => text) ?? [];
  showGroups(groups);
  positive.showPositive((index) => !view.objects || counts(objects[index]));
  const naming = document.querySelector("[data-tool=name]");
  [naming.textContent, naming.hidden] = [hasClasses() ? "Classes" : "Colours", !hasClasses() && !view?.objects?.code.length];
  byId("slice-bar").hidden = !view?.stack;
  byId("legend").hidden = Boolean(view?.stack) && !hasClasses();
  byId("divide-bar").hidden = tool !== "divide" || !view?.objects;
  byId("name-bar").hidden = tool !== "name" || naming.hidden || hasClasses();
  viewer.draws = tool !== "click" && Boolean(view?.objects);
  viewer.paint();
  const left = doubts();
  doubt = left.find((object) => object.id === doubt?.id) ?? null;
  for (const step of ["undo", "redo"]) byId(step).disabled = !view?.[step];
  for (const control of [byId("filters"), ...document.querySelectorAll("[data-tool]")]) control.disabled = Boolean(!view?.objects);
  byId("size-text").value = view?.objects && filters.least_diameter ? `${Number(filters.least_diameter.toPrecision(2))} ${view.unit.replace("um", "µm")}` : "any";
  byId("confidence-text").value = view?.objects && filters.least_confidence ? `${Math.round(100 * filters.least_confidence)}%` : "any";
  const count = isAhead() ? objects.filter(counts).length + adding.size : brief.count;
  hooks.onchange(brief, count, { left: left.length, isShown: Boolean(doubt) }, view?.edits);
}

// Sends a change of this image, or with `image: ""` of all. Returns whether it was made.
// A function gives its content once the earlier changes have been answered.
export function change(content, settle = () => {}) {
  const [{ key }, version, index] = [brief, view?.version ?? "", view?.stack?.slice ?? 0];
  waiting += 1;
  return inTurn(async () => {
    try {
      if (typeof content === "function") content = content();
      const shown = key === brief?.key ? `shown=${key}&${query()}` : "";
      const answer = await askFolder(`/changes?${shown}`, "POST", { image: key, version, slice: index, ...content }).finally(settle);
      if (content.image === "") state.refresh();
      if (!shown) return true;
      take(key, answer);
      say({ undo: `Undone: ${answer.redo}.`, redo: `Done again: ${answer.undo}.` }[content.action]);
      return true;
    } catch (error) {
      say(error.message, true);
      if (brief) load();
      return false;
    } finally {
      waiting -= 1;
    }
  });
}

// A click shows at once, and the server's answer then takes its place.
function remove(object) {
  const pending = removing.add(object.id);
  change({ action: "remove", ids: [object.id] }, () => pending.delete(object.id));
  redraw();
}

function objectAt([x, y]) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  const distance = (object) => Math.hypot(object.x - x, object.y - y);
  const near = objects.filter((object) => object.isShown && stands(object) && distance(object) < Math.max(object.reach, NEAR_MISS / viewer.zoom));
  const isTiny = (object) => distance(object) * viewer.zoom < NEAR_MISS && object.reach * viewer.zoom < 2 * NEAR_MISS;
  return near.find((object) => context.isPointInPath(object.path, 2 * x, 2 * y, "evenodd")) ?? near.filter(isTiny).sort((a, b) => distance(a) - distance(b))[0];
}

function pick(point) {
  const [first, id] = [picked, objectAt(point)?.id ?? null];
  picked = first ? null : id;
  if (first && id && id !== first) change({ action: "merge", points: [point], ids: [first, id] });
  redraw();
}

function click([x, y]) {
  const hit = objectAt([x, y]);
  if (hit) return remove(hit);
  const [point, pending] = [[x, y], adding];
  pending.add(point);
  change({ action: "add", points: [point], kind: kind() }, () => pending.delete(point));
  redraw();
}

const kind = () => Number(byId("kind").value) || null;

// A click in another dish only chooses it.
function divideAt(points) {
  const dish = view.vessels.length > 1 ? view.vessels[vesselAt(view.vessels, points[0])]?.name : undefined;
  const [regions, isOther] = [chosenRegions(), dish !== undefined && dish !== chosenDish()];
  if (isOther) showDivision(view, dish);
  if (isOther && points.length === 1) say();
  else change({ action: "divide", points, regions });
}

function act(points) {
  if (!view?.objects) return;
  if (tool === "click") click(points[0]);
  else if (tool === "merge" && view.stack && points.length === 1) pick(points[0]);
  else if (tool === "divide") divideAt(points);
  else if (tool === "name") change({ action: tool, points, kind: kind(), colour: hasClasses() ? "" : byId("colour").value });
  else if (tool !== "rim") change({ action: tool, points, kind: kind() });
  else if (points.length > 1) {
    const moved = dragged(view.vessels, points);
    view.vessels[moved.index] = moved;
    say("Counting within the new rim…");
    change({ action: "rim", rim: moved.rim, vessel: moved.index });
  } else if (view.vessels.length > 1) change({ action: "rim", vessel: vesselAt(view.vessels, points[0]) });
}

const changeAll = (content) => change(() => ({ ...(content.action ? content : content()), image: "" }));
const examples = () => Object.fromEntries(objects.filter(({ named, code, group }) => named && code && group).map(({ code, group }) => [code, group]));

function nextDoubt(after = doubt) {
  const left = doubts().filter((object) => object.id !== after?.id);
  doubt = left.find((object) => object.id > (after?.id ?? 0)) ?? left[0] ?? null;
  if (doubt && view.stack) showSlice(doubt.slice);
  if (doubt) viewer.centre(doubt.x, doubt.y, Math.min(...viewer.middle) / Math.max(4 * doubt.reach, viewer.width / 25));
  else viewer.fit();
  redraw();
}

function decide(keep) {
  const object = doubt;
  if (!object) return;
  if (keep) {
    object.doubtful = false;
    change({ action: "confirm", ids: [object.id] });
  } else remove(object);
  nextDoubt(object);
}

function choose(name) {
  [tool, picked] = [name, null];
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  say();
  redraw();
}

export function key(event) {
  const letter = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    if (letter === "z" || letter === "y") change({ action: letter === "y" || event.shiftKey ? "redo" : "undo" });
    return letter === "z" || letter === "y";
  }
  const button = document.querySelectorAll("[data-tool]")[letter - 1];
  const action = button?.offsetParent ? () => button.click() : {
    d: nextDoubt,
    k: () => decide(true),
    x: () => decide(false),
    o: () => byId("outlines").click(),
    ",": () => showSlice(slice - 1),
    ".": () => showSlice(slice + 1),
    enter: !byKeyboard || event.target.matches("button, a, summary") ? null : () => act([viewer.toImage(viewer.middle)]),
  }[letter];
  action?.();
  if (action || !viewer.key(event)) return Boolean(action);
  byKeyboard = true;
  viewer.stage.focus({ preventScroll: true });
  return true;
}

function ring(x, y, radius) {
  const path = new Path2D();
  path.arc(2 * x, 2 * y, 2 * radius, 0, 2 * Math.PI);
  return path;
}

viewer.onpaint = (context) => {
  if (!view?.objects) return;
  const through = (points, end = "") => new Path2D(`M${points.flat().map((value) => 2 * value).join(" ")}${end}`);
  const bold = (path, colour, dashed) => [["#000a", 4], [colour, 2]].forEach((pen) => viewer.line(path, ...pen, dashed));
  const stroke = viewer.stroke?.length > 1 ? viewer.stroke : null;
  const moved = tool === "rim" && stroke ? dragged(view.vessels, stroke) : null;
  const rims = () => [...view.vessels.filter((_, index) => index !== moved?.index), moved].filter(Boolean).map(rimPath);
  for (const path of !viewer.outlines ? [] : tool === "rim" ? rims() : view.regions.map(({ outline }) => outline)) bold(path, RIM, tool === "rim");
  for (const area of viewer.outlines ? view.exclusions : []) {
    context.fillStyle = "#0007";
    context.fill(through(area, "z"), "evenodd");
    bold(through(area, "z"), EXCLUDED, true);
  }
  if (stroke && tool !== "rim") bold(through(stroke), "white");
  for (const [x, y] of adding) bold(ring(x, y, 8 / viewer.zoom), "white");
  if (doubt) bold(ring(doubt.x, doubt.y, doubt.reach + 8 / viewer.zoom), "white", true);
  if (!byKeyboard) return;
  const [[x, y], arm] = [viewer.toImage(viewer.middle), 9 / viewer.zoom];
  bold(through([[x - arm, y], [x + arm, y], [x, y], [x, y - arm], [x, y + arm]]), "white");
};

// The stored picture is small. Once the view rests, the part in view is fetched at the screen's resolution.
viewer.onmove = () => {
  byId("fit").textContent = `${Math.round(100 * viewer.zoom)}%`;
  clearTimeout(detailTimer);
  detailTimer = setTimeout(() => {
    const [stored] = viewer.layers;
    const sharpness = viewer.zoom * devicePixelRatio;
    const channel = positive.chosen()?.number;
    if (!view?.objects || !stored || (!channel && stored?.image.naturalWidth >= viewer.width * Math.min(1, sharpness))) return;
    const box = viewer.box.map((value, index) => (index < 2 ? Math.floor(value) : Math.ceil(value)));
    const side = Math.ceil(Math.max(box[2] - box[0], box[3] - box[1]) * sharpness);
    const image = new Image();
    image.onload = () => {
      if (viewer.layers[0] === stored && channel === positive.chosen()?.number) viewer.layers = [stored, { image, box }];
      viewer.paint();
    };
    image.src = photoAddress(`side=${side}&box=${box.join("&box=")}${channel ? `&channel=${channel}` : ""}`);
  }, 120);
};
viewer.ontap = (point) => {
  byKeyboard = false;
  act([point]);
};
viewer.onstroke = act;

for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => choose(button.dataset.tool);
for (const action of ["undo", "redo"]) byId(action).onclick = () => change({ action });
for (const [id, name] of [["size", "least_diameter"], ["confidence", "least_confidence"]]) {
  byId(id).oninput = ({ target }) => {
    filters[name] = Number(Number(target.value).toPrecision(2));
    redraw();
  };
  byId(id).onchange = () => change({ action: "filter", ...filters });
}
byId("filter-all").onclick = () => changeAll({ action: "filter", ...filters });
byId("divide-bar").onchange = ({ target }) => {
  if (target.id !== "dish") return change({ action: "divide", regions: chosenRegions(), region: chosenDish() });
  showDivision(view);
  say();
};
byId("divide-dishes").onclick = () => change(() => ({ action: "divide", division: chosenDivision(view) }));
byId("divide-all").onclick = () => changeAll(() => ({ action: "divide", division: chosenDivision(view) }));
byId("slice").oninput = ({ target }) => showSlice(target.valueAsNumber);
byId("sort").onclick = () => change(() => ({ action: "sort", examples: examples() }));
byId("sort-all").onclick = () => changeAll(() => ({ action: "sort", examples: examples() }));
positive.hooks.change = change;
positive.hooks.onslide = redraw;
positive.hooks.onpick = () => {
  viewer.layers = viewer.layers.filter(({ box }) => !box);
  viewer.onmove();
  redraw();
};
byId("next-doubt").onclick = () => nextDoubt();
byId("keep").onclick = () => decide(true);
byId("drop-doubt").onclick = () => decide(false);
byId("zoom-in").onclick = () => viewer.zoomBy(1.5);
byId("zoom-out").onclick = () => viewer.zoomBy(1 / 1.5);
byId("fit").onclick = () => viewer.fit();
byId("outlines").onchange = ({ target }) => {
  viewer.outlines = target.checked;
  viewer.paint();
};
