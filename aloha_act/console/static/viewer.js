// Cameras and plots on one time cursor. The Episodes tab and the bag report both use it.
"use strict";

const PALETTE = ["measured", "asked", "applied", "chunk", "muted", "text", "bad"];

// Return the latest of `samples` at or before `time`.
function findLatestSample(samples, time) {
  return samples.findLast((sample) => sample.time <= time + 1e-6);
}

class Viewer {
  // `run` holds the series and events; `samples` the thumbnails and chunks, sorted by time.
  constructor(root, run, samples, findings) {
    this.run = run;
    this.view = { start: 0, end: run.duration, time: 0, findings };
    this.chunks = samples.filter((sample) => sample.chunk);
    this.cameras = run.cameras.map((name) => this.createCamera(name, samples));
    this.scrubber = new Scrubber(this.view, run.events.filter((event) => event.kind === "mode"));
    this.health = run.signals ? this.createHealthPlots() : [];
    this.joints = this.createJointPlots();
    this.timeCanvases = [this.scrubber, ...this.health, ...this.joints];
    const cameras = createElement("div", "cameras", ...this.cameras.map((camera) => camera.node));
    const createGrid = (className, plots) => createElement("div", `card ${className}`, ...plots.map((plot) => plot.node));
    const legend = "rad; grippers from 0 (closed) to 1 (open). Dashed: the raw chunk predicted at the cursor";
    const health = createElement("h2", "", "Health",
      createElement("small", "", "A sustained value above a dotted line is a finding; a brief one is jitter"));
    root.append(
      createElement("section", "card player", cameras, this.createControls()),
      ...(this.health.length ? [health, createGrid("health", this.health)] : []),
      createElement("h2", "", "Joints", createElement("small", "", this.chunks.length ? legend : legend.split(".")[0])),
      createGrid("joints", this.joints),
    );
    this.timeCanvases.forEach((timeCanvas) => this.addPointerHandlers(timeCanvas));
    new ResizeObserver(() => this.requestDraw()).observe(cameras);
  }

  createCamera(name, samples) {
    const [image, time] = [createElement("img", ""), createElement("span", "")];
    image.alt = `camera ${name}`;
    const node = createElement("figure", "camera", image, createElement("figcaption", "", createElement("b", "", name), time));
    return { node, image, time, frames: samples.filter((sample) => sample.camera === name) };
  }

  createControls() {
    const createButton = (label, action) => Object.assign(createElement("button", "", label), { onclick: action });
    this.playButton = createButton("Play", () => this.togglePlay());
    this.timeLabel = createElement("output", "");
    return createElement(
      "div", "controls", this.playButton, this.timeLabel, this.scrubber.canvas,
      createButton("Zoom in", () => this.zoom(0.5)), createButton("Zoom out", () => this.zoom(2)),
    );
  }

  createHealthPlots() {
    const { signals, ages, limits, step } = this.run;
    const createSeries = (name, encoded, color, dots) => ({ name, values: decodeSeries(encoded), step, color, dots });
    const createPlot = (title, series, options) => new Plot(this.view, title, series, options);
    const sensors = Object.entries(ages).map(([name, encoded], n) =>
      createSeries(name.replace(/^(the|camera) /, ""), encoded, PALETTE[n % PALETTE.length]));
    const [ms, rad] = [{ unit: "ms", scale: 1000, digits: 0 }, { unit: "rad", digits: 3 }];
    return [
      createPlot("Sensor age", sensors, { ...ms, limit: limits.ages }),
      createPlot("Inference delay", [createSeries("observation to use", signals.delay, "chunk", true)],
        { ...ms, limit: limits.delay }),
      createPlot("Clamping", [createSeries("asked to applied", signals.clamp, "asked")], { ...rad, limit: limits.clamp }),
      createPlot("Tracking", [createSeries("recent setpoints to measured", signals.tracking, "measured")],
        { ...rad, limit: limits.tracking }),
    ];
  }

  createJointPlots() {
    const { joints, jointNames, step } = this.run;
    const decodedSeries = ["asked", "applied", "measured"].filter((name) => joints[name])
      .map((name) => [name, decodeSeries(joints[name])]);
    return jointNames.map((title, joint) => {
      const series = decodedSeries.map(([name, allValues]) => (
        { name, values: this.sliceJoint(allValues, joint), step, color: name, width: name === "asked" ? 3 : 1.4 }));
      return new Plot(this.view, title.replaceAll("_", " "), series);
    });
  }

  // Return one joint's series from `values`, a flattened (joint, time) array.
  sliceJoint(values, joint) {
    const length = values.length / this.run.jointNames.length;
    return values.subarray(joint * length, (joint + 1) * length);
  }

  addPointerHandlers(timeCanvas) {
    const { canvas } = timeCanvas;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.seek(timeCanvas.xToTime(event.offsetX));
    };
    canvas.onpointermove = (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) this.seek(timeCanvas.xToTime(event.offsetX));
    };
  }

  handleKey(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (direction) this.seek(this.view.time + direction * (event.shiftKey ? 1 : this.run.step));
    else if (event.key === " " && event.target.tagName !== "BUTTON") this.togglePlay();
    else return;
    event.preventDefault();
  }

  // Move the cursor to `time`, and scroll the time range to contain it.
  seek(time) {
    const { view } = this;
    view.time = Math.min(Math.max(time, 0), this.run.duration);
    const overshoot = Math.max(view.time - view.end, 0) + Math.min(view.time - view.start, 0);
    this.setTimeRange(view.start + overshoot, view.end - view.start);
  }

  zoom(factor) {
    const width = Math.max((this.view.end - this.view.start) * factor, 20 * this.run.step);
    this.setTimeRange(this.view.time - width / 2, width);
  }

  setTimeRange(start, width) {
    const { view, run } = this;
    view.start = Math.max(0, Math.min(start, run.duration - width));
    view.end = Math.min(view.start + width, run.duration);
    this.requestDraw();
  }

  togglePlay() {
    cancelAnimationFrame(this.playing);
    this.playing = !this.playing && requestAnimationFrame((now) => this.advancePlayback(now, now));
    this.playButton.textContent = this.playing ? "Pause" : "Play";
    if (this.playing && this.view.time >= this.run.duration) this.seek(0);
  }

  advancePlayback(now, previous) {
    this.seek(this.view.time + (now - previous) / 1000);
    if (this.view.time >= this.run.duration) this.togglePlay();
    else this.playing = requestAnimationFrame((next) => this.advancePlayback(next, now));
  }

  requestDraw() {
    this.pendingDraw ||= requestAnimationFrame(() => {
      this.pendingDraw = 0;
      this.draw();
    });
  }

  drawCameras(time) {
    for (const camera of this.cameras) {
      const frame = findLatestSample(camera.frames, time);
      camera.time.textContent = !frame ? "no frame yet" : frame.jpeg ? `${frame.time.toFixed(2)} s` : "not a JPEG";
      camera.image.style.visibility = frame?.jpeg ? "" : "hidden";
      if (frame?.jpeg && frame !== camera.displayedFrame) camera.image.src = `data:image/jpeg;base64,${frame.jpeg}`;
      camera.displayedFrame = frame;
    }
  }

  draw() {
    const { time } = this.view;
    this.timeLabel.textContent = `${time.toFixed(2)} s`;
    this.drawCameras(time);
    const chunk = findLatestSample(this.chunks, time);
    const actions = chunk && decodeSeries(chunk.chunk);
    this.joints.forEach((plot, joint) => {
      plot.overlay = chunk && { values: this.sliceJoint(actions, joint), start: chunk.time, step: chunk.step, color: "chunk", dash: [4, 3] };
    });
    this.timeCanvases.forEach((timeCanvas) => timeCanvas.draw());
  }
}
