// Numbers as people read them, and elements that can hold nothing but text.

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function duration(seconds) {
  const whole = Math.round(seconds);
  const first = UNITS.findIndex(([, size]) => whole >= size);
  if (first < 0) return "0 s";
  const [[unit, size], [smallUnit, smallSize] = ["", Infinity]] = UNITS.slice(first);
  const rest = Math.floor((whole % size) / smallSize);
  return `${number(Math.floor(whole / size))} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

export function number(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e12)) return Number(value.toPrecision(4)).toExponential();
  return value.toLocaleString("en", size < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 });
}

// Accelerators are billed by the hour, so these never become days.
export const billed = (seconds) => (seconds < 3600 ? duration(seconds) : `${number(Math.round(seconds / 360) / 10)} h`);

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
