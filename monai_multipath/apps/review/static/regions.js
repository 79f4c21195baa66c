// The choice of how an image is divided, the table of its regions, and a film's growth curve.
import { byId, make, setOptions, state } from "./shared.js";

// The choice as the option `regions` spells it.
export function chosenRegions() {
  const [kind, value] = [byId("division").value, (id) => byId(id).value];
  return { sectors: `sectors:${value("sectors")}`, grid: `${value("grid-rows")}x${value("grid-columns")}` }[kind] ?? kind;
}

// Of several dishes, only the chosen one is divided.
export const chosenDish = () => (byId("dish").hidden ? "" : byId("dish").value);
export const chosenDivision = ({ divisions }) => divisions[chosenDish()] ?? Object.values(divisions)[0];

export function showDivision(view, dish = byId("dish").value) {
  const names = view.vessels.map(({ name }) => name);
  byId("dish").hidden = byId("divide-dishes").hidden = names.length < 2;
  setOptions(byId("dish"), Object.fromEntries(names.map((name) => [name, `Dish ${name}`])), names.includes(dish) ? dish : names[0]);
  const { kind, sectors, grid } = chosenDivision(view);
  byId("division").value = kind;
  if (kind === "sectors") byId("sectors").value = sectors;
  if (kind === "grid") [byId("grid-rows").value, byId("grid-columns").value] = grid;
  for (const label of document.querySelectorAll("[data-division]")) label.hidden = label.dataset.division !== kind;
}

export function showRegions({ regions, key: image }, change, edits) {
  const isDivided = Boolean(regions[0].name);
  byId("regions").hidden = !isDivided;
  byId("whole-plate").hidden = isDivided;
  const key = JSON.stringify([image, regions, edits]);
  if (byId("regions").shown === key) return;
  byId("regions").shown = key;
  byId("regions").firstChild.tBodies[0].replaceChildren(...regions.map(({ name, count, flags, tooNumerous }) => {
    const onchange = ({ target }) => change({ action: "too numerous", region: name, on: target.checked });
    const box = make("input", { type: "checkbox", checked: tooNumerous, ariaLabel: `${name} is too numerous to count`, onchange });
    const title = make("td", { title: flags.join("\n") }, name, ...(flags.length ? [" ", make("i", {}, "!")] : []));
    return make("tr", {}, title, make("td", {}, tooNumerous ? "TNTC" : (count ?? "")), make("td", { className: "for-plates" }, box));
  }));
}

export function showGrowth(image) {
  const frames = image.film ? state.folder.images.filter((other) => other.film === image.film) : [];
  byId("growth").hidden = frames.length < 2;
  if (frames.length < 2) return;
  const counts = frames.map((frame) => (frame.key === image.key ? image : frame).count ?? 0);
  const most = counts.reduce((a, b) => Math.max(a, b), 1);
  const points = counts.map((count, index) => [5 + (240 * index) / (frames.length - 1), 75 - (70 * count) / most]);
  const [line, dot] = byId("growth").firstChild.children;
  line.setAttribute("points", points.join(" "));
  points[frames.findIndex((frame) => frame.key === image.key)]?.forEach((value, axis) => dot.setAttribute(["cx", "cy"][axis], value));
  byId("growth").lastChild.textContent = `The count in ${frames.length} frames, from 0 to ${most}`;
}
