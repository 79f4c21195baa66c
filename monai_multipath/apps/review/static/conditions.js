// The Conditions tab: each condition's means, the negative control, and the plots.
import { byId, changeFolder, isStale, make, setOptions, state, tableRow, UNDO_STEPS, undoTitle } from "./shared.js";

export function showConditions() {
  const { conditions, notes, edits, images } = state.folder;
  const { rows, names, control, hasWells } = conditions;
  const heading = rows.slice(0, 1).map((row) => tableRow("th", Object.keys(row)));
  byId("means").replaceChildren(...heading, ...rows.map((row) => tableRow("td", Object.values(row))));
  byId("with-conditions").hidden = !rows.length;
  setOptions(
    byId("negative-control"),
    { "": "none", ...Object.fromEntries(names.map((name) => [name, name])) },
    control,
  );
  byId("condition-notes").replaceChildren(...notes.map((note) => make("li", {}, note)));
  for (const step of UNDO_STEPS) {
    byId(`${step}-conditions`).disabled = !state.folder[step];
    byId(`${step}-conditions`).title = undoTitle(step, state.folder);
  }
  // The server draws the plots when they are asked for, so they wait until every image is counted.
  const isReady = rows.length > 0 && !images.some((image) => image.isWaiting);
  if (!isStale(byId("plots"), [state.folderKey, isReady, rows, edits])) return;
  const plots = [["conditions.png", "Each replicate"], ...(hasWells ? [["plate_map.png", "Plate map"]] : [])];
  const pictures = (isReady ? plots : []).map(([file, alt]) =>
    make("img", { src: `api/${state.folderKey}/files/${file}?at=${Date.now()}`, alt }),
  );
  byId("plots").replaceChildren(...pictures);
}

byId("negative-control").onchange = () => changeFolder({ action: "control", control: byId("negative-control").value });
byId("add-conditions").onclick = () => byId("files").click();
for (const action of UNDO_STEPS) byId(`${action}-conditions`).onclick = () => changeFolder({ action });
