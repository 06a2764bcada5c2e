// A plot of series against time. All plots of a viewer share one time range and one cursor.
"use strict";

// Return a new element. String children become text nodes, so data is never parsed as HTML.
function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function getCssVariable(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

// Return the Float32Array that `base64` encodes.
function decodeSeries(base64) {
  return new Float32Array(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)).buffer);
}

// Return about `count` round values from `low` to `high`.
function computeGridLines(low, high, count) {
  const approximateStep = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(approximateStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= approximateStep * 0.999);
  const lines = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) lines.push(+(n * step).toPrecision(8));
  return lines;
}

const GUTTER_PX = 44; // left of every plot, for the y axis labels

// A canvas whose x axis is the time range of `view`: {start, end, time, findings}.
class TimeCanvas {
  constructor(view, className) {
    this.view = view;
    this.canvas = createElement("canvas", className);
  }

  timeToX(time) {
    const { start, end } = this.view;
    return GUTTER_PX + ((time - start) / (end - start)) * (this.width - GUTTER_PX);
  }

  xToTime(x) {
    const { start, end } = this.view;
    return start + ((x - GUTTER_PX) / (this.width - GUTTER_PX)) * (end - start);
  }

  // Resize and clear the canvas, and return its 2D context.
  beginFrame() {
    const { canvas } = this;
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getCssVariable("font")}`;
    context.textBaseline = "middle";
    return context;
  }

  clipGutter(context) {
    context.beginPath();
    context.rect(GUTTER_PX, 0, this.width, this.height);
    context.clip();
  }

  drawInterval(context, start, end, top, height, fill) {
    context.fillStyle = getCssVariable(fill);
    context.fillRect(this.timeToX(start), top, Math.max(2, this.timeToX(end) - this.timeToX(start)), height);
  }

  drawCursor(context) {
    context.fillStyle = getCssVariable("text");
    context.fillRect(this.timeToX(this.view.time) - 0.75, 0, 1.5, this.height);
  }
}

// A series is {name, values, step, color}, and optionally start, width, dash and dots.
class Plot extends TimeCanvas {
  // With `limit`, a number or an array, the y axis starts at 0 and marks each limit.
  // Displayed values are multiplied by `scale`.
  constructor(view, title, series, { unit = "", scale = 1, digits = 2, limit } = {}) {
    super(view, "plot");
    Object.assign(this, { series, unit, scale, digits, limits: [limit ?? []].flat() });
    this.limit = Math.max(0, ...this.limits);
    this.overlay = null; // an extra series that affects neither the legend nor the y range
    this.readouts = series.map(() => createElement("b", ""));
    const legendEntries = series.map(({ name, color }, n) => {
      const legendEntry = createElement("span", "key", `${name} `, this.readouts[n]);
      legendEntry.style.setProperty("--key", `var(--${color})`);
      return legendEntry;
    });
    const caption = createElement("figcaption", "", createElement("h3", "", title, createElement("small", "", unit)), ...legendEntries);
    this.node = createElement("figure", "", caption, this.canvas);
  }

  // Return the [first, end) indices of the samples in the view's time range.
  getVisibleIndices({ values, step, start = 0 }) {
    const first = Math.max(0, Math.floor((this.view.start - start) / step));
    return [first, Math.min(values.length, Math.ceil((this.view.end - start) / step) + 1)];
  }

  computeValueRange() {
    let [low, high] = this.limit ? [0, this.limit * 1.2] : [Infinity, -Infinity];
    for (const series of this.series) {
      for (const value of series.values.subarray(...this.getVisibleIndices(series))) {
        if (value < low) low = value;
        if (value > high) high = value;
      }
    }
    if (low > high) return [0, 1];
    const margin = Math.max((high - low) * 0.1, this.limit ? 0 : 0.05);
    return [this.limit ? -margin / 2 : low - margin, high + margin];
  }

  draw() {
    const context = this.beginFrame();
    const [low, high] = this.computeValueRange();
    const y = (value) => 5 + (1 - (value - low) / (high - low)) * (this.height - 10);
    context.textAlign = "right";
    for (const line of computeGridLines(low * this.scale, high * this.scale, 4)) {
      context.fillStyle = getCssVariable("line");
      context.fillRect(GUTTER_PX, Math.round(y(line / this.scale)), this.width, 1);
      context.fillStyle = getCssVariable("muted");
      context.fillText(line, GUTTER_PX - 8, y(line / this.scale));
    }
    this.clipGutter(context);
    for (const { start_s, end_s } of this.view.findings) this.drawInterval(context, start_s, end_s, 0, this.height, "highlight");
    context.fillStyle = getCssVariable("bad");
    for (const limit of this.limits) {
      for (let x = GUTTER_PX; x < this.width; x += 7) context.fillRect(x, Math.round(y(limit)), 3, 1);
    }
    for (const series of [...this.series, this.overlay]) if (series) this.drawSeries(context, series, y);
    this.drawCursor(context);
    this.series.forEach((series, n) => (this.readouts[n].textContent = this.formatCursorValue(series)));
  }

  drawSeries(context, series, y) {
    const { values, step, start = 0, width = 1.4, dash = [], dots } = series;
    context.strokeStyle = context.fillStyle = getCssVariable(series.color);
    Object.assign(context, { lineWidth: width, lineJoin: "round" });
    context.setLineDash(dash);
    context.beginPath();
    const [first, end] = this.getVisibleIndices(series);
    for (let n = first, previous = -Infinity; n < end; n++) {
      if (Number.isNaN(values[n])) continue;
      const point = [this.timeToX(start + n * step), y(values[n])];
      if (dots) context.fillRect(point[0] - 1.5, point[1] - 1.5, 3, 3);
      else if (n - previous > 2) context.moveTo(...point); // a single missed tick does not break the line
      else context.lineTo(...point);
      previous = n;
    }
    context.stroke();
  }

  formatCursorValue({ values, step, dots }) {
    let n = Math.min(Math.round(this.view.time / step), values.length - 1);
    while (dots && n > 0 && Number.isNaN(values[n])) n--;
    return Number.isNaN(values[n]) ? "–" : (values[n] * this.scale).toFixed(this.digits).replace(/^-(?=[0.]+$)/, "");
  }
}

// The time axis, with the modes and the findings' intervals.
class Scrubber extends TimeCanvas {
  constructor(view, modes) {
    super(view, "scrubber");
    this.modes = modes;
  }

  draw() {
    const context = this.beginFrame();
    this.clipGutter(context);
    this.modes.forEach(({ time, name }, n) => {
      const end = this.modes[n + 1]?.time ?? this.view.end;
      const fill = { policy: "measured", teleop: "measured", takeover: "asked", fault: "bad" }[name];
      this.drawInterval(context, time, end, 4, 22, fill ?? "line");
      const left = Math.max(this.timeToX(time), GUTTER_PX);
      context.clearRect(this.timeToX(time) - 1, 4, 1, 22);
      context.fillStyle = getCssVariable(fill ? "card" : "muted");
      if (context.measureText(name).width + 12 < this.timeToX(end) - left) context.fillText(name, left + 7, 15.5);
    });
    for (const { start_s, end_s } of this.view.findings) this.drawInterval(context, start_s, end_s, 28, 4, "bad");
    context.fillStyle = getCssVariable("muted");
    for (const time of computeGridLines(this.view.start, this.view.end, this.width / 90)) {
      context.fillRect(this.timeToX(time), 34, 1, 12);
      context.fillText(`${time} s`, this.timeToX(time) + 4, 42);
    }
    this.drawCursor(context);
  }
}
