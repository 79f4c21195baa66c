// The panel in which a channel's threshold is seen against the objects' brightness, and changed.
import { byId, setOptions } from "./shared.js";

const BINS = 40;
export const COLOURS = { positive: "#ff7800", negative: "#00aaff" };
export const hooks = { onpick() {}, onslide() {}, change() {} };
let [channels, values, low, high] = [[], [], 0, 1];

// The chosen channel, whose `threshold` follows the slider.
export const chosen = () => channels.find(({ number }) => String(number) === byId("channel").value);
export const isPositive = ({ threshold, isDark }, value) => threshold !== null && value !== null && (isDark ? value < threshold : value > threshold);
// The scale is a square root, which leaves room for the dim objects, among which thresholds usually lie.
const toShare = (value) => Math.sqrt(Math.max(0, value - low) / (high - low));

export function takeChannels(view) {
  channels = (view?.channels ?? []).map((channel) => ({ ...channel, stored: channel.threshold }));
  byId("positive").hidden = !channels.length;
  const titles = channels.map(({ number, name }) => [number, `Channel ${number}${name && `: ${name}`}${view.inRing ? ", in the ring" : ""}`]);
  if (channels.length) setOptions(byId("channel"), { 0: "Choose a channel", ...Object.fromEntries(titles) }, byId("channel").value);
}

// `counts` tells by an object's index whether it counts. The share is the tables', except while the slider moves.
export function showPositive(counts) {
  const channel = chosen();
  byId("thresholding").hidden = !channel;
  if (!channel) return;
  values = channel.values.filter((_, index) => counts(index));
  const known = [...channel.values, channel.stored].filter((value) => value !== null);
  [low, high] = [known.reduce((a, b) => Math.min(a, b), known[0] ?? 0), known.reduce((a, b) => Math.max(a, b), known[0] ?? 0) + 1e-9];
  const isStored = channel.threshold === channel.stored;
  const total = isStored ? channel.of : values.length;
  const share = isStored ? channel.share : values.filter((value) => isPositive(channel, value)).length / total;
  byId("share").textContent = channel.threshold === null ? "No share yet" : total ? `${Math.round(share * total)} of ${total} (${Math.round(100 * share)}%)` : "None";
  byId("side").textContent = channel.isDark ? "below" : "above";
  if (document.activeElement !== byId("threshold")) byId("threshold").value = channel.threshold ?? "";
  byId("threshold-slider").value = toShare(channel.threshold ?? low);
  byId("threshold-all").disabled = channel.threshold === null;
  const [bins, context] = [Array(BINS).fill(0), byId("histogram").getContext("2d")];
  for (const value of values) bins[Math.min(BINS - 1, Math.floor(BINS * toShare(value)))] += 1;
  const [{ width, height }, tallest] = [context.canvas, Math.max(1, ...bins)];
  context.clearRect(0, 0, width, height);
  bins.forEach((count, bin) => {
    context.fillStyle = isPositive(channel, low + (high - low) * ((bin + 0.5) / BINS) ** 2) ? COLOURS.positive : COLOURS.negative;
    context.fillRect((bin * width) / BINS, height, width / BINS - 1, -height * Math.sqrt(count / tallest));
  });
}

const save = (more) => hooks.change({ action: "threshold", channel: chosen().number, threshold: chosen().threshold, ...more });
byId("channel").onchange = () => hooks.onpick();
byId("threshold-slider").oninput = ({ target }) => {
  chosen().threshold = Number((low + (high - low) * target.value ** 2).toPrecision(4));
  hooks.onslide();
};
byId("threshold-slider").onchange = () => save();
byId("threshold").onchange = ({ target }) => {
  if (!target.value) return;
  chosen().threshold = target.valueAsNumber;
  save();
};
byId("threshold-all").onclick = () => save({ image: "" });
byId("threshold-reset").onclick = () => save({ threshold: null });
