// The controls that divide an image, the table of its regions, and the growth curve of a time series.
import { byId, inside, isStale, make, setOptions, state } from "./shared.js";

/** Return the chosen division as a value of the option `regions`. */
export function chosenRegions() {
  const kind = byId("division").value;
  if (kind === "sectors") return `sectors:${byId("sectors").value}`;
  return kind === "grid" ? `${byId("grid-rows").value}x${byId("grid-columns").value}` : kind;
}

/** Of several dishes, only the chosen one is divided. */
export const chosenDish = () => (byId("dish").hidden ? "" : byId("dish").value);
/** @param {EditableView} view */
export const chosenDivision = ({ divisions }) => divisions[chosenDish()] ?? Object.values(divisions)[0];

/** @param {EditableView} view */
export function showDivision(view, dish = byId("dish").value) {
  const names = view.vessels.map(({ name }) => name);
  byId("dish").hidden = byId("divide-dishes").hidden = names.length < 2;
  const titles = Object.fromEntries(names.map((name) => [name, `Dish ${name}`]));
  setOptions(byId("dish"), titles, names.includes(dish) ? dish : names[0]);
  const { kind, sectors, grid } = chosenDivision(view);
  byId("division").value = kind;
  if (kind === "sectors") byId("sectors").value = String(sectors);
  if (kind === "grid") [byId("grid-rows").value, byId("grid-columns").value] = grid.map(String);
  for (const label of byId("divide-bar").querySelectorAll("label")) label.hidden = label.dataset.division !== kind;
}

/**
 * @param {ImageSummary} image
 * @param {(change: Change) => void} change Sends a change of this image.
 * @param {number} [edits]
 */
export function showRegions({ regions, key }, change, edits) {
  const isDivided = Boolean(regions[0].name);
  byId("regions").hidden = !isDivided;
  byId("whole-plate").hidden = isDivided;
  if (!isStale(byId("regions"), [key, regions, edits])) return;
  const rows = regions.map(({ name, count, flags, tooNumerous }) => {
    const box = make("input", {
      type: "checkbox",
      checked: tooNumerous,
      ariaLabel: `${name} is too numerous to count`,
    });
    box.onchange = () => change({ action: "too numerous", region: name, on: box.checked });
    const title = make("td", { title: flags.join("\n") }, name, ...(flags.length ? [" ", make("i", {}, "!")] : []));
    const total = make("td", {}, tooNumerous ? "TNTC" : String(count ?? ""));
    return make("tr", {}, title, total, make("td", { className: "for-plates" }, box));
  });
  inside(byId("regions"), "tbody").replaceChildren(...rows);
}

/** @param {ImageSummary} image */
export function showGrowth(image) {
  const figure = byId("growth");
  const frames = image.series ? state.folder.images.filter((other) => other.series === image.series) : [];
  figure.hidden = frames.length < 2;
  if (frames.length < 2) return;
  const counts = frames.map((frame) => (frame.key === image.key ? image : frame).count ?? 0);
  const most = counts.reduce((a, b) => Math.max(a, b), 1);
  const points = counts.map((count, index) => [5 + (240 * index) / (frames.length - 1), 75 - (70 * count) / most]);
  inside(figure, "polyline").setAttribute("points", points.join(" "));
  points[frames.findIndex((frame) => frame.key === image.key)]?.forEach((value, axis) => {
    inside(figure, "circle").setAttribute(["cx", "cy"][axis], String(value));
  });
  inside(figure, "figcaption").textContent = `The count in ${frames.length} frames, from 0 to ${most}`;
}
