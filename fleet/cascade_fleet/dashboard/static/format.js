export const whole = (value) => Math.round(value).toLocaleString("en");
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const brief = (value, digits = 4) => String(Number(value.toPrecision(digits)));
export const millis = (value) => `${value < 10 ? value.toFixed(1) : whole(value)} ms`;
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${brief(bytes / 1000 ** power, 3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function age(seconds) {
  if (seconds < -60) return "clock is ahead";
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, n]) => seconds >= 2 * n) ?? ["s", 1];
  return `${whole(Math.max(seconds, 0) / length)} ${unit} ago`;
}

const shown = (key, value) => (key.endsWith("_bytes") && value > 0 ? size(value).replace(" ", "") : JSON.stringify(value));

export const keys = (config) =>
  Object.entries(config).map(([key, value]) => `${key}=${shown(key, value)}`).join(" ");
