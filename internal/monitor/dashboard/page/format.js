// Formats numbers, sizes, durations and times for display.

export const formatCount = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
export const formatRate = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

export function formatBytes(byteCount) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const rounded = Number(byteCount.toPrecision(3));
  const power = Math.min(Math.floor(Math.log10(Math.max(rounded, 1)) / 3), units.length - 1);
  return `${formatRate(rounded / 1000 ** power)} ${units[power]}`;
}

export function formatDuration(ms) {
  const magnitude = Math.round(Math.abs(ms));
  if (magnitude < 1000) return `${formatCount(ms)} ms`;
  if (magnitude < 10e3) return `${(ms / 1000).toFixed(1)} s`;
  const units = [["d", 86400e3], ["h", 3600e3], ["min", 60e3], ["s", 1e3]];
  const [unit, unitMs] = units.find(([, unitMs]) => magnitude >= 2 * unitMs);
  return `${formatCount(ms / unitMs)} ${unit}`;
}

// The Swedish locale writes dates in ISO order.
export const formatTime = (ms) => new Date(ms).toLocaleString("sv", { timeZoneName: "short" });

const stateNames = {
  al00: ["no alarm", "minor alarm", "major alarm", "invalid"],
  ep01: ["unknown", "never connected", "connected", "disconnected", "destroyed", "cancelled", "finished", "remote error"],
};

export function formatLastValue({ module, latest = "", latest_time, events }) {
  if (events) return `${formatCount(events)} events`;
  if (!latest) return latest_time ? formatTime(latest_time) : "";
  return stateNames[module]?.[latest] ?? latest.replace(/\d+\.\d{7,}/g, (digits) => Number(Number(digits).toPrecision(7)));
}
