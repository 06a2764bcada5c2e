// The Live tab: cameras, buttons, joints and metrics.
"use strict";

const FRAME_PERIOD_MS = 66;
const TRACKING_WARNING_RAD = 0.15; // between a follower and its leader or setpoint
const MIN_TICK_RATE_FRACTION = 0.95; // of the rig's rate; below it, the tick rate is highlighted
const MIN_CHUNK_RANGE_RAD = 0.3; // the y range of a chunk's plot, so that noise is not magnified
const BUTTON_LABELS = {
  "episode/start": "Record", "episode/keep": "Keep", "episode/discard": "Discard", "episode/undo": "Undo",
  "mode/teleop": "Teleop", "mode/policy": "Run", "mode/home": "Home", "mode/park": "Park",
  "mode/clear": "Clear", "mode/finish": "Finish", "replay/resume": "Resume", "replay/step": "Step",
  "mode/takeover": "Take over", "trial/next": "Next", "trial/success": "Success", "trial/failure": "Failure",
  "trial/void": "Rig fault", "trial/undo": "Undo",
};

const formatCount = (count, total) => (total ? `${count} of ${total}` : count);

class LiveCamera {
  constructor(name, badgeText) {
    Object.assign(this, { badgeText, captureTime: -Infinity });
    this.canvas = createElement("canvas", "");
    this.notice = createElement("p", "notice");
    this.badge = createElement("span", "badge");
    this.node = createElement("figure", "camera stale", this.canvas, this.notice,
      createElement("figcaption", "", createElement("b", "", name.replaceAll("_", " ")), this.badge));
  }

  // Decode and display `jpeg`. `captureTime` is on the clock of `performance.now()`.
  async showFrame(jpeg, captureTime) {
    const bitmap = await createImageBitmap(new Blob([jpeg])).catch(() => null);
    if (!bitmap) return; // the previous frame becomes stale
    Object.assign(this.canvas, { width: bitmap.width, height: bitmap.height });
    this.canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
    this.captureTime = captureTime;
  }

  updateStaleness(connected) {
    const age = performance.now() - this.captureTime;
    const maxAge = this.badgeText === "replay" ? Number.MAX_VALUE : MAX_AGE_MS; // a replay may be paused
    const stale = !connected || age > maxAge;
    this.node.classList.toggle("stale", stale);
    setText(this.badge, stale ? "" : this.badgeText);
    setText(this.notice, !stale ? "" : age === Infinity ? "No frame" : `Not live: ${Math.ceil(age / 1000)} s old`);
  }
}

// One joint: follower and leader markers on its range, and a plot of the predicted chunk.
class JointGauge {
  constructor(name, range) {
    this.range = range;
    [this.follower, this.leader] = [createElement("i", "follower"), createElement("i", "leader")];
    this.errorLabel = createElement("b", "");
    const [plot, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
    plot.setAttribute("viewBox", "0 -0.6 1 1.2");
    plot.setAttribute("preserveAspectRatio", "none");
    plot.append((this.line = line));
    this.isGripper = name.endsWith("gripper");
    this.node = createElement("div", "joint-gauge", createElement("span", "", name.replaceAll("_", " ")), this.errorLabel,
      createElement("div", "track", this.leader, this.follower), plot);
  }

  positionMarker(marker, value) {
    const [low, high] = this.range;
    marker.hidden = value == null;
    marker.style.left = `${100 * Math.min(Math.max((value - low) / (high - low), 0), 1)}%`;
  }

  update(follower, leader, chunk) {
    this.positionMarker(this.follower, follower);
    this.positionMarker(this.leader, leader);
    const trackingError = follower == null || leader == null ? null : Math.abs(leader - follower);
    setText(this.errorLabel, trackingError === null ? "" : trackingError.toFixed(2));
    // A gripper stalls on a grasped object, so its error is no warning.
    this.node.classList.toggle("tracking-warning", trackingError > TRACKING_WARNING_RAD && !this.isGripper);
    const values = chunk?.includes(null) ? [] : (chunk ?? []);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const y = (value) => ((low + high) / 2 - value) / Math.max(high - low, MIN_CHUNK_RANGE_RAD);
    this.line.setAttribute("points", values.map((value, n) => `${n / (values.length - 1)},${y(value)}`).join(" "));
  }
}

class LiveTab {
  constructor(layout, callService) {
    Object.assign(this, { layout, callService });
    const badgeText = layout.graph === "replay" ? "replay" : "live";
    this.cameras = new Map(layout.cameras.map((name) => [name, new LiveCamera(name, badgeText)]));
    this.gauges = Object.entries(layout.joints).map(([name, range]) => new JointGauge(name, range));
    this.jointsPerArm = this.gauges.length / layout.sides.length;
    this.buttons = new Map();
    getElement("arms").style.setProperty("--arm-count", layout.sides.length);
    getElement("arms").style.setProperty("--joints-per-arm", this.jointsPerArm);
    getElement("cameras").append(...[...this.cameras.values()].map((camera) => camera.node));
    getElement("arms").append(...this.gauges.map((gauge) => gauge.node));
    this.connection = new Connection("frames");
    this.connection.startPolling(FRAME_PERIOD_MS, () => !getElement("live").hidden,
      (response, requestTime) => this.handleFrames(response, requestTime));
  }

  // `response` is a JSON line that lists the frames, followed by their JPEGs.
  handleFrames(response, requestTime) {
    const bytes = new Uint8Array(response);
    let end = bytes.indexOf(10) + 1;
    const index = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
    return Promise.all(index.map(({ camera, age, bytes: size }) =>
      this.cameras.get(camera).showFrame(bytes.subarray(end, (end += size)), requestTime - 1000 * age)));
  }

  // Display `state`. If it is null, the connection is lost and all values are cleared.
  update(state) {
    this.cameras.forEach((camera) => camera.updateStaleness(Boolean(state)));
    const hasLeaders = state?.leaders.some(Boolean);
    const source = hasLeaders ? state.leaders.flatMap((side) => side ?? Array(this.jointsPerArm).fill(null)) : state?.setpoint;
    this.gauges.forEach((gauge, n) => gauge.update(state?.follower?.[n], source?.[n], state?.chunk?.[n]));
    setText(getElement("source"), `${hasLeaders ? "leader" : "setpoint"}, and the error in rad`);
    getElement("live").classList.toggle("has-chunk", this.layout.graph !== "teleop" || Boolean(state?.chunk));
    this.showButtons(state?.offered ?? {});
    const policyButton = this.buttons.get("mode/policy");
    if (policyButton) setText(policyButton, state?.mode?.text === "takeover" ? "Hand back" : this.layout.graph === "play" ? "Play" : "Run");
    this.showRecorder(state?.episode);
    this.showTrial(state?.trial);
    this.showMetrics(state);
    this.showDifferences(state?.differences ?? []);
  }

  showDifferences(differences) {
    const card = getElement("differences");
    card.hidden = !differences.length;
    renderChildren(card.lastChild, differences, (items) => items.map((text) => createElement("li", "", text)));
  }

  // Add and enable the services' buttons. None ever moves, so a mode change cannot cause a wrong click.
  showButtons(offered) {
    for (const service of Object.keys(offered).filter((name) => !this.buttons.has(name) && BUTTON_LABELS[name])) {
      const button = createElement("button", service.replace("/", "-"), BUTTON_LABELS[service]);
      button.onclick = () => this.callService(service);
      this.buttons.set(service, button);
      const card = { episode: "recorder", trial: "trial" }[service.split("/")[0]];
      getElement(`${card ?? "mode"}-buttons`).append(button);
      if (card) getElement(card).hidden = false;
    }
    this.buttons.forEach((button, service) => (button.disabled = !offered[service]));
  }

  showRecorder(episode) {
    getElement("recorder").classList.toggle("recording", episode?.text === "recording");
    setText(getElement("recorder-state"), episode?.text ?? "–");
    setText(getElement("recorder-count"), episode ? `${formatCount(episode.kept, episode.wanted)} kept` : "");
    const flags = (episode?.flags ?? []).join("; ");
    setText(getElement("recorder-note"), flags && `${episode.text === "recording" ? "Flagged" : "The last episode was flagged"}: ${flags}`);
    getElement("recorder-note").title = flags;
  }

  showTrial(trial) {
    const sumCounts = (key) => trial.tally.reduce((total, summary) => total + summary[key], 0);
    setText(getElement("trial-number"), !trial ? "–" : trial.text === "done" ? "Done" : `Trial ${formatCount(trial.number, trial.total)}`);
    setText(getElement("trial-score"), trial ? `${sumCounts("successes")} succeeded` : "");
    setText(getElement("trial-prompt"), trial?.prompt ?? "");
  }

  showMetrics(state) {
    const { follower, policy } = state?.metrics ?? {};
    const getTemperatureMetric = (side) => {
      const degrees = Number(follower?.[`${side}_temperature`]);
      return [`${side} arm`, degrees ? degrees.toFixed(0) : "–", "°C", "hottest servo", degrees >= this.layout.warningTemperature];
    };
    const metrics = [
      ["tick", state?.tickHz?.toFixed(0) ?? "–", "Hz", `${follower?.missed_ticks ?? 0} missed`, state?.tickHz != null && state.tickHz < MIN_TICK_RATE_FRACTION * this.layout.rateHz],
      ...(policy ? [["inference", Number(policy.inference_hz).toFixed(0), "Hz", `${policy.inference_ms} ms each`, false]] : []),
      ...(policy?.shadow_error != null ? [["shadow", Number(policy.shadow_error).toFixed(2), "rad", "from the leaders", false]] : []),
      ...this.layout.sides.map(getTemperatureMetric),
    ];
    renderChildren(getElement("metrics"), metrics, (items) => items.map(([name, value, unit, note, isOverLimit]) =>
      createElement("div", `card metric ${isOverLimit ? "over-limit" : ""}`,
        createElement("h3", "", name), createElement("b", "", value, createElement("small", "", unit)), createElement("p", "", note))));
  }
}
