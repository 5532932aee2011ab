// The bins' values and spectra, as packing.py wrote them.

const table = JSON.parse(document.getElementById("table").textContent);
const [height, width] = table.shape;

async function unpack(text, Kind) {
  const deflated = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const stream = deflated.stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = planes.length / 4;
  return new Kind(planes.map((_, byte) => planes[(byte & 3) * count + (byte >> 2)]).buffer);
}

async function unpackAll(texts, Kind) {
  const entries = Object.entries(texts).map(async ([name, text]) => [name, await unpack(text, Kind)]);
  return Object.fromEntries(await Promise.all(entries));
}

const columns = await unpackAll(table.columns, Float32Array);
const places = await unpackAll(table.places, Int32Array);
for (const steps of Object.values(places)) {
  for (let row = 1; row < steps.length; row++) steps[row] += steps[row - 1];
}
const rowOf = new Map(Array.from(places.bin, (bin, row) => [bin, row]));
const binImage = table.binImage && (await unpack(table.binImage, Int32Array));
const imageWidth = Math.ceil(width / table.step);

const batchOf = new Map();
for (const batch of JSON.parse(document.getElementById("spectra").textContent)) {
  for (const bin of batch.bins) batchOf.set(bin, batch);
}

// The bin at a pixel, or -1.
function binAt(x, y) {
  if (x < 0 || y < 0 || x >= width || y >= height) return -1;
  return binImage ? binImage[Math.floor(y / table.step) * imageWidth + Math.floor(x / table.step)] : y * width + x;
}

function nearestBin(bins, x, y) {
  let best = -1;
  let least = Infinity;
  for (const bin of bins) {
    const row = rowOf.get(bin);
    const distance = Math.hypot(places.x[row] - x, places.y[row] - y);
    if (distance < least) [best, least] = [bin, distance];
  }
  return best;
}

async function spectrumOf(bin) {
  const batch = batchOf.get(bin);
  const values = await (batch.unpacked ??= unpack(batch.values, Float32Array));
  const position = batch.bins.indexOf(bin);
  const start = batch.sizes.slice(0, position).reduce((sum, size) => sum + size, 0);
  const names = ["energy", "width", "counts", "model", "background"];
  const length = values.length / (names.length + batch.lines.length);
  const column = (number) => values.subarray(number * length + start).subarray(0, batch.sizes[position]);
  const components = batch.lines.map((line, number) => ({ ...line, counts: column(names.length + number) }));
  return {
    ...Object.fromEntries(names.map((name, number) => [name, column(number)])),
    components: components.filter(({ counts }) => counts.some((value) => value > 0)),
  };
}

