// The geometry of dish rims, for the tool that moves, resizes and adds them.

// In radii from the centre: a drag from within MIDDLE moves a dish, and one from within REACH resizes it.
const MIDDLE = 0.7;
const REACH = 1.25;

/** @param {Rim} vessel */
export function rimPath({ rim: [row, column, a, b, c, d], isBox }) {
  const [unit, path] = [new Path2D(), new Path2D()];
  if (isBox) unit.rect(-1, -1, 2, 2);
  else unit.arc(0, 0, 1, 0, 2 * Math.PI);
  path.addPath(unit, new DOMMatrix([d, b, c, a, column + 0.5, row + 0.5].map((value) => 2 * value)));
  return path;
}

/**
 * Return how far out a point lies: 0 at the centre and 1 on the rim.
 * @param {Rim} vessel
 * @param {Point} point
 */
function radiusOf({ rim: [row, column, a, b, c, d], isBox }, [x, y]) {
  const offsets = [d * (y - row) - b * (x - column), a * (x - column) - c * (y - row)].map((value) =>
    Math.abs(value / (a * d - b * c)),
  );
  return isBox ? Math.max(...offsets) : Math.hypot(...offsets);
}

/**
 * Return the index of the dish at or beside a point, or one past the last if there is none.
 * @param {Rim[]} vessels
 * @param {Point} point
 */
export function vesselAt(vessels, point) {
  const distances = vessels.map((vessel) => radiusOf(vessel, point));
  return Math.min(...distances) < REACH ? distances.indexOf(Math.min(...distances)) : vessels.length;
}

/**
 * Return the dish that a stroke starts on, moved or resized. Elsewhere a stroke draws a new dish from its centre.
 * @param {Rim[]} vessels
 * @param {Point[]} stroke
 * @returns {Rim & {index: number}}
 */
export function dragged(vessels, stroke) {
  const [start, end] = [stroke[0], stroke[stroke.length - 1]];
  const [across, down] = [end[0] - start[0], end[1] - start[1]];
  const index = vesselAt(vessels, start);
  const [vessel, radius] = [vessels[index], Math.hypot(across, down)];
  if (!vessel) return { index, rim: [start[1], start[0], radius, 0, 0, radius] };
  const [row, column, ...axes] = vessel.rim;
  if (radiusOf(vessel, start) < MIDDLE) return { ...vessel, index, rim: [row + down, column + across, ...axes] };
  const factor = radiusOf(vessel, end) / radiusOf(vessel, start);
  return { ...vessel, index, rim: [row, column, ...axes.map((value) => value * factor)] };
}
