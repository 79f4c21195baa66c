// The panel for positive cells: a histogram of the objects' intensities in one channel, and its threshold.
import { byId, setOptions } from "./shared.js";

const BINS = 40;
const [POSITIVE, NEGATIVE] = ["#ff7800", "#00aaff"];
/** @type {{onpick(): void, onslide(): void, change(change: Change): void}} The editor sets these. */
export const hooks = { onpick() {}, onslide() {}, change() {} };
/** @type {(Channel & {stored: number | null})[]} `threshold` follows the slider, and `stored` is the server's. */
let channels = [];
let [low, high] = [0, 1];

export const chosen = () => channels.find(({ number }) => String(number) === byId("channel").value);
/** @type {(channel: Channel, value: number | null) => boolean} */
const isPositive = ({ threshold, isDark }, value) =>
  threshold !== null && value !== null && (isDark ? value < threshold : value > threshold);
/** @type {(channel: Channel, value: number | null) => string} */
export const colourOf = (channel, value) => (isPositive(channel, value) ? POSITIVE : NEGATIVE);

// The axis runs from 0 to 1 as a square root, which spreads out the dim objects, where thresholds usually lie.
/** @param {number} value */
const toAxis = (value) => Math.sqrt(Math.max(0, value - low) / (high - low));
/** @param {number} position */
const fromAxis = (position) => low + (high - low) * position ** 2;

/** @param {ImageView | null} view */
export function setChannels(view) {
  channels = (view?.channels ?? []).map((channel) => ({ ...channel, stored: channel.threshold }));
  byId("positive").hidden = !channels.length;
  if (!channels.length) return;
  const where = view?.inRing ? ", in the ring" : "";
  const titles = channels.map(({ number, name }) => [
    number,
    (number === "dab" ? "DAB" : `Channel ${number}${name && `: ${name}`}`) + where,
  ]);
  setOptions(byId("channel"), { 0: "Choose a channel", ...Object.fromEntries(titles) }, byId("channel").value);
}

/**
 * Show the chosen channel. Its positive share is the server's, except while the slider moves.
 * @param {(index: number) => boolean} isCounted Whether the object at an index counts.
 */
export function showPositive(isCounted) {
  const channel = chosen();
  byId("thresholding").hidden = !channel;
  if (!channel) return;
  const values = channel.values.filter((_, index) => isCounted(index));
  const known = [...channel.values, channel.stored].filter((value) => value !== null);
  low = known.reduce((a, b) => Math.min(a, b), known[0] ?? 0);
  high = known.reduce((a, b) => Math.max(a, b), known[0] ?? 0) + 1e-9;
  const isStored = channel.threshold === channel.stored;
  const total = isStored ? channel.of : values.length;
  const share = isStored ? (channel.share ?? 0) : values.filter((value) => isPositive(channel, value)).length / total;
  const summary = total ? `${Math.round(share * total)} of ${total} (${Math.round(100 * share)}%)` : "None";
  byId("share").textContent = channel.threshold === null ? "No share yet" : summary;
  byId("side").textContent = channel.isDark ? "below" : "above";
  if (document.activeElement !== byId("threshold")) byId("threshold").value = String(channel.threshold ?? "");
  byId("threshold-slider").value = String(toAxis(channel.threshold ?? low));
  byId("threshold-all").disabled = channel.threshold === null;
  drawHistogram(channel, values);
}

/**
 * @param {Channel} channel
 * @param {(number | null)[]} values
 */
function drawHistogram(channel, values) {
  const bins = Array(BINS).fill(0);
  for (const value of values) bins[Math.min(BINS - 1, Math.floor(BINS * toAxis(value ?? 0)))] += 1;
  const context = /** @type {CanvasRenderingContext2D} */ (byId("histogram").getContext("2d"));
  const { width, height } = context.canvas;
  const tallest = Math.max(1, ...bins);
  context.clearRect(0, 0, width, height);
  bins.forEach((count, bin) => {
    context.fillStyle = colourOf(channel, fromAxis((bin + 0.5) / BINS));
    context.fillRect((bin * width) / BINS, height, width / BINS - 1, -height * Math.sqrt(count / tallest));
  });
}

/** @param {number} threshold */
function setThreshold(threshold) {
  const channel = chosen();
  if (channel) channel.threshold = threshold;
}

/** @param {Partial<Change>} more */
const save = (more = {}) =>
  hooks.change({ action: "threshold", channel: chosen()?.number, threshold: chosen()?.threshold, ...more });

byId("channel").onchange = () => hooks.onpick();
byId("threshold-slider").oninput = () => {
  setThreshold(Number(fromAxis(byId("threshold-slider").valueAsNumber).toPrecision(4)));
  hooks.onslide();
};
byId("threshold-slider").onchange = () => save();
byId("threshold").onchange = () => {
  if (!byId("threshold").value) return;
  setThreshold(byId("threshold").valueAsNumber);
  save();
};
byId("threshold-all").onclick = () => save({ image: "" });
byId("threshold-reset").onclick = () => save({ threshold: null });
