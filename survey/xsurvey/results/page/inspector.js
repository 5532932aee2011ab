// Choosing a bin, and showing its values and spectrum. Text from the store is only ever set as text.

const byId = (id) => document.getElementById(id);
const chart = new Chart(document.querySelector("#chart canvas"));
const figures = [...document.querySelectorAll("figure")];
let chosen = -1;

function element(tag, children, properties) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[children].flat());
  return made;
}

// To the second digit of `precision`.
function numberText(value, precision = Math.abs(value) / 100) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "–" : "∞";
  if (value === 0) return "0";
  const last = Math.floor(Math.log10(precision)) - 1;
  const first = Math.floor(Math.log10(Math.abs(value)));
  const clamped = (digits) => Math.min(Math.max(digits, 0), 9);
  const text = (first < -4 && last < -7) || first > 6 ? value.toExponential(clamped(first - last)) : value.toFixed(clamped(-last));
  return text.replace(/^-/, "−");
}

// A value, and what is known of its error.
function measurement(name, row) {
  const [value, error, toLow, toHigh] = ["", "_err", "_low", "_high"].map((end) => columns[name + end]?.[row]);
  const [low, high] = [value + toLow, value + toHigh];
  if (error === undefined) {
    const isCount = Number.isInteger(value) || Math.abs(value) > 1e5;
    return [isCount ? Math.round(value).toLocaleString("en") : numberText(value, name === "cstat" ? 1 : Math.abs(value) / (name.endsWith("_err") ? 1 : 10)), ""];
  }
  if (!Number.isFinite(value) || error === 0) return [numberText(value), error === 0 ? "fixed" : ""];
  if (Number.isNaN(error)) {
    const precision = (high - low) / 10 || undefined;
    return [numberText(value, precision), high > low ? `limit: ${numberText(low, precision)} to ${numberText(high, precision)}` : "not fitted"];
  }
  const precision = [(high - low) / 2, error].find((size) => size > 0 && size < Infinity);
  const [below, above, both] = [value - low, high - value, error].map((size) => numberText(size, precision));
  const isLopsided = high > low && Math.abs(high + low - 2 * value) > 0.05 * error;
  return [numberText(value, precision), isLopsided ? `+${above} −${below}` : `± ${both}`];
}

function placeText(bin, row) {
  if (!table.isImage) {
    return `${table.files[columns.input[row]] ?? `inputs[${columns.input[row]}]`}, row ${columns.row[row]}`;
  }
  const degrees = (values) => (values[row] / 1e5).toFixed(5).replace("-", "−");
  const sky = places.ra ? ` · RA ${degrees(places.ra)}°, Dec ${degrees(places.dec)}°` : "";
  return `x ${places.x[row]}, y ${places.y[row]}${sky}`;
}

// An SVG path round the bin, with y running down; and a ring where that would be too small to find.
function outline(bin, row) {
  const [x, y, step] = [places.x[row] + 0.5, height - places.y[row] - 0.5, table.step];
  if (!table.isImage) return `M${x} 0V0.04M${x} 1V0.96`;
  let path = binImage ? "" : `M${x - 0.5} ${y - 0.5}h1v1h-1z`;
  let pixels = binImage ? 0 : 1;
  binImage?.forEach((number, position) => {
    if (number !== bin) return;
    const [left, bottom] = [(position % imageWidth) * step, Math.floor(position / imageWidth) * step];
    const side = (dx, dy, edge) => (binAt(left + dx * step, bottom + dy * step) === bin ? "" : edge);
    const [top, right] = [height - bottom - step, left + step];
    path += side(-1, 0, `M${left} ${top}v${step}`) + side(1, 0, `M${right} ${top}v${step}`);
    path += side(0, 1, `M${left} ${top}h${step}`) + side(0, -1, `M${left} ${top + step}h${step}`);
    pixels += step ** 2;
  });
  const radius = Math.max(width, height) / 40;
  const ring = `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;
  return pixels < (radius / 2) ** 2 ? ring : path;
}

function showInCaptions(bin) {
  const row = rowOf.get(bin);
  for (const figure of figures) {
    const name = figure.dataset.name;
    const parts = row === undefined || !columns[name] ? [""] : measurement(name, row);
    figure.querySelector("output").value = table.isImage ? parts[0] : parts.join(" ");
  }
}

function showValues(bin, row) {
  byId("number").value = bin;
  byId("place").textContent = placeText(bin, row);
  byId("command").textContent = `xsurvey export ${table.store} --bin ${bin} -o bin${bin}.pha`;
  const raised = table.flags.filter((flag) => columns.status[row] & flag.bit);
  const tags = raised.map((flag) => element("span", flag.name, { className: flag.is_mild ? "mild" : "", title: flag.explanation }));
  byId("raised").replaceChildren(...(tags.length ? tags : [element("span", "no flag", { className: "sound" })]));
  const line = ({ name, title, units, meaning }) => {
    const cells = [...measurement(name, row), units].map((text) => element("td", text));
    return element("tr", [element("th", title), ...cells], { title: `${name}: ${meaning}` });
  };
  byId("values").replaceChildren(...table.rows.map(line));
  const path = outline(bin, row);
  for (const stroke of document.querySelectorAll(".field path")) stroke.setAttribute("d", path);
  showInCaptions(bin);
}

function legendEntry({ label, colour, dashes }) {
  const entry = byId("legend-entry").content.firstElementChild.cloneNode(true);
  const strokeDasharray = dashes.map((length) => length * COMPONENT_WIDTH).join(" ");
  Object.assign(entry.querySelector("path").style, { stroke: colour, strokeDasharray });
  entry.append(label);
  return entry;
}

async function choose(wanted) {
  if (!rowOf.has(wanted) && (binImage || !(wanted >= 0 && wanted < width * height))) return;
  const bin = rowOf.has(wanted) ? wanted : nearestBin(rowOf.keys(), wanted % width, Math.floor(wanted / width));
  const row = rowOf.get((chosen = bin));
  showValues(bin, row);
  const spectrum = batchOf.has(bin) ? await spectrumOf(bin) : null;
  if (chosen !== bin) return;
  chart.update({ spectrum });
  byId("legend").replaceChildren(...(spectrum?.components ?? []).map(legendEntry));
  byId("absent").hidden = Boolean(spectrum);
  byId("absent").replaceChildren(batchOf.size ? "The page has no room for this spectrum. " : "The page has no spectra.");
  if (!spectrum && batchOf.size) {
    const nearest = nearestBin(batchOf.keys(), places.x[row], places.y[row]);
    byId("absent").append(element("button", `Show the nearest, ${nearest}`, { onclick: () => choose(nearest) }));
  }
  byId("inspector").dataset.bin = bin;
}

function pixelUnder(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return [((event.clientX - box.left) / box.width) * width, ((box.bottom - event.clientY) / box.height) * height].map(Math.floor);
}

// Where the screen cannot tell neighbours apart, one with a spectrum is as good a choice as any.
function binClicked(event) {
  const [x, y] = pixelUnder(event);
  const bin = binAt(x, y);
  if (bin < 0 || batchOf.has(bin)) return bin;
  const nearest = nearestBin(batchOf.keys(), x, y);
  const row = rowOf.get(nearest);
  const screenPixels = (Math.hypot(places.x[row] - x, places.y[row] - y) * event.currentTarget.clientWidth) / width;
  if (screenPixels < 6 && !binImage) return nearest;
  return rowOf.has(bin) ? bin : nearestBin(rowOf.keys(), x, y);
}

for (const field of document.querySelectorAll(".field")) {
  field.querySelector("svg").setAttribute("viewBox", `0 0 ${width} ${height}`);
  field.onclick = (event) => choose(binClicked(event));
  field.onmousemove = (event) => showInCaptions(binAt(...pixelUnder(event)));
  field.onmouseleave = () => showInCaptions(chosen);
}

document.onkeydown = (event) => {
  const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
  if (!move || event.altKey || event.metaKey || event.target === byId("number") || (move[1] && !table.isImage)) return;
  event.preventDefault();
  let [x, y] = [places.x[rowOf.get(chosen)], places.y[rowOf.get(chosen)]];
  while (x >= 0 && y >= 0 && x < width && y < height) {
    [x, y] = [x + move[0], y + move[1]];
    if (binAt(x, y) !== chosen && rowOf.has(binAt(x, y))) return choose(binAt(x, y));
  }
};

const flagButtons = [...document.querySelectorAll("button.flag")];
for (const button of flagButtons) {
  button.onclick = () => {
    const shown = byId("overview").dataset;
    shown.flag = shown.flag === button.value ? "" : button.value;
    for (const other of flagButtons) other.ariaPressed = String(other.value === shown.flag);
  };
}
byId("show-marks")?.addEventListener("change", (event) => byId("overview").classList.toggle("unmarked", !event.target.checked));
byId("log-scale").onchange = (event) => chart.update({ isLog: event.target.checked });
byId("number").onchange = (event) => choose(event.target.valueAsNumber);
await choose(table.first);
