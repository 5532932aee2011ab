// A spectrum above its residuals, which zooms by dragging.

const COLOURS = { data: "#2b3a4a", error: "#2b3a4a55", model: "#e4572e", background: "#3f9b5f", grid: "#e9ecf0" };
const MARGIN = { left: 62, right: 8, top: 8, bottom: 38, between: 8 };
const COMPONENT_WIDTH = 1.5;
const [PEAK_ROOM, MAX_DEPTH] = [3, 100]; // factors: under a component's peak, and under the data

function evenTicks(low, high, most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => (high - low) / size <= most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, number) => (first + number) * step);
}

function logTicks(low, high) {
  if (high < 4 * low) return evenTicks(low, high, 5);
  const ticks = [];
  for (let power = 10 ** Math.floor(Math.log10(low)); power <= high; power *= 10) {
    ticks.push(...(high < 200 * low ? [1, 2, 5] : [1]).map((factor) => factor * power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// From values to pixels.
function axis(low, high, start, end, isLog, most) {
  const warp = isLog ? (value) => Math.log(Math.max(value, low / 10)) : (value) => value;
  const place = (value) => start + ((end - start) * (warp(value) - warp(low))) / (warp(high) - warp(low));
  const valueAt = (pixel) => low + ((high - low) * (pixel - start)) / (end - start);
  return Object.assign(place, { start, end, valueAt, ticks: isLog ? logTicks(low, high) : evenTicks(low, high, most) });
}

function tickText(value) {
  const short = Number(value.toPrecision(6));
  return (Math.abs(short) >= 1e5 ? short.toExponential().replace("+", "") : String(short)).replace(/^-/, "−");
}

// Runs of `size` groups as one, with residuals as in grouping.py.
function merged(spectrum, groups, size) {
  const runs = Array.from({ length: Math.ceil(groups.length / size) }, (_, run) => groups.slice(run * size, (run + 1) * size));
  const sums = (values) => runs.map((run) => run.reduce((sum, at) => sum + values[at], 0));
  const edge = (at, side) => spectrum.energy[at] + (side * spectrum.width[at]) / 2;
  const [width, counts, model, background] = ["width", "counts", "model", "background"].map((name) => sums(spectrum[name]));
  const residual = counts.map((seen, at) => {
    const cstat = 2 * (model[at] - seen + (seen > 0 ? seen * Math.log(seen / model[at]) : 0));
    return Math.sign(seen - model[at]) * Math.sqrt(Math.max(cstat, 0));
  });
  const energy = runs.map((run) => (edge(run[0], -1) + edge(run.at(-1), 1)) / 2);
  const components = spectrum.components.map((line) => ({ ...line, counts: sums(line.counts) }));
  return { energy, width, counts, model, background, components, residual };
}

class Chart {
  constructor(canvas) {
    Object.assign(this, { canvas, pen: canvas.getContext("2d"), spectrum: null, band: null, drag: null, isLog: true });
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    canvas.onpointermove = (event) => this.drag && this.update({ drag: [this.drag[0], event.offsetX] });
    canvas.onpointerup = () => {
      const [left, right] = (this.drag ?? [0, 0]).sort((one, other) => one - other);
      const band = right - left > 5 && this.x && [left, right].map(this.x.valueAt);
      this.update({ drag: null, band: band && this.groupsIn(band).length > 1 ? band : this.band });
    };
    canvas.ondblclick = () => this.update({ band: null });
    new ResizeObserver(() => this.update()).observe(canvas);
  }

  groupsIn([low, high]) {
    const { energy } = this.spectrum;
    return [...energy.keys()].filter((group) => energy[group] >= low && energy[group] <= high);
  }

  update(changes) {
    Object.assign(this, changes);
    const { canvas, pen, spectrum } = this;
    const [across, down] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [across * devicePixelRatio, down * devicePixelRatio];
    if (!spectrum) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";

    const whole = [spectrum.energy[0] - spectrum.width[0] / 2, spectrum.energy.at(-1) + spectrum.width.at(-1) / 2];
    const band = this.band && this.groupsIn(this.band).length > 1 ? this.band : whole;
    const inside = this.groupsIn(band);
    this.shown = merged(spectrum, inside, Math.ceil(inside.length / across));
    const { width, counts, model, components, residual } = this.shown;
    const groups = [...width.keys()];
    const levels = groups.flatMap((at) => [counts[at] / width[at], model[at] / width[at]]).filter((level) => level > 0);
    const [least, most] = levels.length ? [Math.min(...levels), Math.max(...levels)] : [1, 10];
    const peaks = components.map((line) => Math.max(...groups.map((at) => line.counts[at] / width[at]))).filter((peak) => peak > 0);
    const bottom = Math.max(Math.min(least / 1.3, ...peaks.map((peak) => peak / PEAK_ROOM)), least / MAX_DEPTH);
    const top = Math.max(most, ...peaks);
    const range = this.isLog ? [Math.max(bottom, top / 1e7), top * 1.6] : [0, top * 1.12];
    const reach = 1.1 * Math.max(3.5, ...groups.map((at) => Math.abs(residual[at])).filter(Number.isFinite));
    const split = (down - MARGIN.bottom) * 0.72;
    this.x = axis(...band, MARGIN.left, across - MARGIN.right, false, across / 70);
    const upper = axis(...range, split, MARGIN.top, this.isLog, 6);
    const lower = axis(-reach, reach, down - MARGIN.bottom, split + MARGIN.between, false, 5);
    this.panel(upper, "Counts / keV", () => this.drawSpectrum(groups, upper));
    this.panel(lower, "Residual (σ)", () => this.drawResiduals(groups, lower));
    for (const tick of this.x.ticks) this.text(tickText(tick), this.x(tick), lower.start + 12, "center");
    this.text("Energy (keV)", (this.x.start + this.x.end) / 2, down - 8, "center");
    pen.fillStyle = "#0b4f8a22";
    if (this.drag) pen.fillRect(this.drag[0], upper.end, this.drag[1] - this.drag[0], lower.start - upper.end);
  }

  text(words, x, y, textAlign, fillStyle = "#44515f") {
    Object.assign(this.pen, { textAlign, fillStyle, textBaseline: "middle" }).fillText(words, x, y);
  }

  // Each line is a list of points.
  lines(lines, strokeStyle, lineWidth = 1, dashes = []) {
    const pen = Object.assign(this.pen, { strokeStyle, lineWidth, lineJoin: "round" });
    pen.setLineDash(dashes.map((length) => length * lineWidth));
    pen.beginPath();
    for (const line of lines) line.forEach((point, number) => (number ? pen.lineTo(...point) : pen.moveTo(...point)));
    pen.stroke();
  }

  dots(points) {
    const side = points.length > 300 ? 2 : 3;
    this.pen.fillStyle = COLOURS.data;
    for (const [x, y] of points) this.pen.fillRect(x - side / 2, y - side / 2, side, side);
  }

  panel(y, title, drawInside) {
    const { pen, x } = this;
    const box = [x.start, y.end, x.end - x.start, y.start - y.end];
    this.lines(y.ticks.map((tick) => [[x.start, y(tick)], [x.end, y(tick)]]), COLOURS.grid);
    this.lines(x.ticks.map((tick) => [[x(tick), y.start], [x(tick), y.end]]), COLOURS.grid);
    for (const tick of y.ticks) this.text(tickText(tick), x.start - 5, y(tick), "right");
    pen.save();
    pen.rotate(-Math.PI / 2);
    this.text(title, -(y.start + y.end) / 2, 8, "center");
    pen.restore();
    pen.save();
    pen.beginPath();
    pen.rect(...box);
    pen.clip();
    drawInside();
    pen.restore();
    Object.assign(pen, { strokeStyle: "#8795a4", lineWidth: 1 }).strokeRect(...box);
  }

  drawSpectrum(groups, y) {
    const { energy, width, counts, model, background, components } = this.shown;
    const point = (at, value, side = 0) => [this.x(energy[at] + (side * width[at]) / 2), y(value / width[at])];
    const steps = (values) => [groups.flatMap((at) => [point(at, values[at], -1), point(at, values[at], 1)])];
    const bar = (at) => [-1, 1].map((side) => point(at, counts[at] + side * Math.sqrt(counts[at])));
    this.lines(groups.map(bar), COLOURS.error);
    this.dots(groups.map((at) => point(at, counts[at])));
    for (const line of components) this.lines(steps(line.counts), line.colour, COMPONENT_WIDTH, line.dashes);
    const curves = Object.entries({ model, background }).filter(([, values]) => values.some((value) => value > 0));
    for (const [name, values] of curves) this.lines(steps(values), COLOURS[name], 1.2);
    ["data", ...curves.map(([name]) => name)].forEach((name, line) => {
      this.text(name, this.x.end - 8, y.end + 12 + 15 * line, "right", COLOURS[name]);
    });
  }

  drawResiduals(groups, y) {
    const { energy, residual } = this.shown;
    const point = (at, side = 0) => [this.x(energy[at]), y(residual[at] + side)];
    this.lines(groups.map((at) => [point(at, -1), point(at, 1)]), COLOURS.error);
    this.dots(groups.map((at) => point(at)));
    this.lines([[[this.x.start, y(0)], [this.x.end, y(0)]]], COLOURS.model, 1.2);
  }
}

