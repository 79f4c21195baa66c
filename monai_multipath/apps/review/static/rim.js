// A dish's rim is its centre, as row and column, and a matrix that takes the unit circle or square to its offsets.
const [MIDDLE_SHARE, REACH] = [0.7, 1.25];

export function rimPath({ rim: [row, column, a, b, c, d], isBox }) {
  const [unit, path] = [new Path2D(), new Path2D()];
  if (isBox) unit.rect(-1, -1, 2, 2);
  else unit.arc(0, 0, 1, 0, 2 * Math.PI);
  path.addPath(unit, new DOMMatrix([d, b, c, a, column + 0.5, row + 0.5].map((value) => 2 * value)));
  return path;
}

// How far out a point lies: 0 at the centre and 1 on the rim.
function outIn({ rim: [row, column, a, b, c, d], isBox }, [x, y]) {
  const offsets = [d * (y - row) - b * (x - column), a * (x - column) - c * (y - row)].map((value) => Math.abs(value / (a * d - b * c)));
  return isBox ? Math.max(...offsets) : Math.hypot(...offsets);
}

// The index of the dish at or beside a point, or one past the last if there is none.
export function vesselAt(vessels, point) {
  const distances = vessels.map((vessel) => outIn(vessel, point));
  return Math.min(...distances) < REACH ? distances.indexOf(Math.min(...distances)) : vessels.length;
}

// Where a stroke takes the dish that it starts on. Away from all dishes it draws a new one from its middle.
export function dragged(vessels, stroke) {
  const [start, end] = [stroke[0], stroke.at(-1)];
  const index = vesselAt(vessels, start);
  const [vessel, radius] = [vessels[index], Math.hypot(end[0] - start[0], end[1] - start[1])];
  if (!vessel) return { index, rim: [start[1], start[0], radius, 0, 0, radius] };
  const [row, column, ...axes] = vessel.rim;
  if (outIn(vessel, start) < MIDDLE_SHARE) return { ...vessel, index, rim: [row + end[1] - start[1], column + end[0] - start[0], ...axes] };
  return { ...vessel, index, rim: [row, column, ...axes.map((value) => (value * outIn(vessel, end)) / outIn(vessel, start))] };
}
