// Ports of formatting.py.

const ENERGY_UNITS = [[1e-9, "nJ"], [1e-6, "µJ"], [1e-3, "mJ"], [1, "J"], [1e3, "kJ"], [3.6e6, "kWh"]];
const MASS_UNITS = [[1e-12, "pg"], [1e-9, "ng"], [1e-6, "µg"], [1e-3, "mg"], [1, "g"], [1e3, "kg"]];

// Python rounds the exact binary value, with ties to even. Intl does so only if it gets all digits.
function createFormatter(options) {
  const format = new Intl.NumberFormat("en-US", { roundingMode: "halfEven", useGrouping: false, ...options });
  return (value) => format.format(value.toPrecision(60));
}

const formatInteger = createFormatter({ maximumFractionDigits: 0 });
const formatGrouped = createFormatter({ maximumFractionDigits: 0, useGrouping: true });
const formatTenths = createFormatter({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const formatSignificant = createFormatter({ maximumSignificantDigits: 3 });

function formatNumber(value) {
  const magnitude = Math.abs(value);
  if (magnitude >= 999.5 && magnitude < 1e6) return formatInteger(value);
  const text = formatSignificant(value);
  if (!value || (Math.abs(text) >= 1e-4 && magnitude < 1e6)) return text;
  return Number(text).toExponential().replace(/(e[-+])(\d)$/, "$10$2");
}

const formatCount = (value) => (value >= 1 && value < 1e15 ? formatGrouped(value) : formatNumber(value));

function formatPercent(change) {
  const magnitude = Math.abs(change) * 100;
  return `${change < 0 ? "-" : "+"}${(magnitude < 99.95 ? formatTenths : formatNumber)(magnitude)}%`;
}

const formatMass = (grams) => formatColumn([grams], MASS_UNITS)[0];

function formatNameList(names, maxCount) {
  const omittedCount = names.length - maxCount;
  return names.slice(0, maxCount).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
}

function formatColumn(values, units) {
  const magnitudes = values.filter(Boolean).sort((a, b) => a - b);
  const magnitude = Math.max(magnitudes[0] ?? 1, (magnitudes.at(-1) ?? 1) / 100);
  const [size, symbol] = units.findLast(([size]) => magnitude >= 0.9995 * size) ?? units[0];
  return values.map((value) => `${formatNumber(value / size)} ${symbol}`);
}
