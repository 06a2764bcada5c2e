// The console: the status header, Stop and the alarms, above one of three tabs.
"use strict";

const STATE_PERIOD_MS = 80;
const RESPONSE_TIMEOUT_MS = 4000; // all connections are reopened after this long without a state response
const MODE_COLORS = { teleop: "good", policy: "measured", takeover: "asked", fault: "bad", homing: "asked", parking: "asked", engaging: "asked" };
const MODE_HINTS = {
  homing: "Keep clear.",
  engaging: "Once the leaders stand still, squeeze both grippers from open to closed.",
  teleop: "The followers copy the leaders.",
  takeover: "The leaders control the followers.",
  parking: "Keep clear, and let go of the leaders.",
  fault: "The arms hold until it is cleared.",
};

class Console {
  constructor() {
    Object.assign(this, { connection: new Connection("state"), stateTime: -Infinity, timeoutStartTime: performance.now() });
    this.connection.startPolling(STATE_PERIOD_MS, () => true,
      (response, requestTime) => this.handleState(JSON.parse(response), requestTime));
    setInterval(() => this.checkConnection(), 100);
    addEventListener("visibilitychange", () => {
      this.timeoutStartTime = performance.now();
      this.draw();
    });
  }

  handleState(changes, requestTime) {
    const state = { ...this.state, ...changes };
    const layoutKey = JSON.stringify([state.layout, Object.keys(state.offered ?? {})]);
    if (!this.layoutKey) this.buildPage(state.layout, state.offered ?? {});
    else if (layoutKey !== this.layoutKey) location.reload(); // another launch now uses this port
    Object.assign(this, { state, layoutKey, stateTime: requestTime, timeoutStartTime: requestTime });
    this.draw();
  }

  buildPage(layout, services) {
    const { rig, dataset } = (this.layout = layout);
    if (rig) {
      this.commands = new Connection("commands", (message) => this.handleCommandResponse(JSON.parse(message)));
      this.live = new LiveTab(rig, (service) => this.callService(service));
      this.bindStop(rig.graph === "replay" ? "replay/pause" : "mode/stop");
    }
    if (dataset !== null) this.episodes = new EpisodesTab();
    const tabs = [rig && "live", dataset !== null && "episodes", "trial/next" in services && "trials"].filter(Boolean);
    getElement("tabs").append(...tabs.map((tab) => Object.assign(createElement("a", "", tab), { href: `#${tab}` })));
    const showSelectedTab = () => {
      const selected = tabs.find((tab) => `#${tab}` === location.hash) ?? tabs[0];
      tabs.forEach((tab, n) => {
        getElement(tab).hidden = tab !== selected;
        getElement("tabs").children[n].ariaCurrent = tab === selected ? "page" : null;
      });
      scrollTo(0, 0);
    };
    addEventListener("hashchange", showSelectedTab);
    showSelectedTab();
  }

  // Bind the Stop button and keys. Space must never reach the focused button, which may move the arms.
  bindStop(service) {
    const stop = getElement("stop");
    stop.hidden = false;
    stop.onpointerdown = () => this.callService(service);
    stop.onclick = (event) => event.detail || this.callService(service); // keyboard or assistive activation
    const handleKey = (event) => {
      if (event.key !== "Escape" && (event.key !== " " || event.target.tagName === "INPUT")) return;
      event.preventDefault();
      event.stopPropagation();
      if (event.type === "keydown" && !event.repeat) this.callService(service);
    };
    for (const type of ["keydown", "keyup"]) addEventListener(type, handleKey, { capture: true });
  }

  callService(service) {
    const sent = this.commands.send({ service, seen: this.state.now });
    if (!sent) showToast("Not sent: there is no connection. Use the terminal or the power switch.");
  }

  handleCommandResponse({ service, success, text }) {
    if (!success || !service.startsWith("mode/")) showToast(text, success); // the header shows mode changes
  }

  // Reconnect after a response timeout, and show a lost connection.
  checkConnection() {
    if (document.hidden) return;
    if (performance.now() - this.timeoutStartTime > RESPONSE_TIMEOUT_MS) {
      this.timeoutStartTime = performance.now();
      [this.connection, this.commands, this.live?.connection, this.episodes?.connection]
        .forEach((connection) => connection?.reconnect());
    }
    if (!this.isConnected) this.draw();
  }

  get isConnected() {
    return this.connection.isOpen && (this.commands?.isOpen ?? true) && performance.now() - this.stateTime < MAX_AGE_MS;
  }

  // Return the header's [title, description, color].
  getHeader(state) {
    const { rig, dataset } = this.layout;
    if (!state) return ["No connection", rig ? "The arms may still be moving. Use the terminal or the power switch." : "The console has ended.", "bad"];
    if (!rig) return [dataset, "", "text"];
    const { mode } = state;
    if (!mode) return rig.graph === "replay" ? ["Replay", "", "muted"] : ["No signal", "No status is received from the follower bridge.", "bad"];
    const canTakeOver = mode.text === "policy" && "mode/takeover" in state.offered;
    const reason = canTakeOver ? "Hold the leaders before you take over: their torque turns off." : (MODE_HINTS[mode.text] ?? mode.reason);
    return rig.graph === "replay" ? [`Replay: ${mode.text}`, mode.reason, "muted"] : [mode.text, reason, MODE_COLORS[mode.text] ?? "text"];
  }

  draw() {
    if (!this.layout) return;
    const state = this.isConnected ? this.state : null;
    const [mode, reason, color] = this.getHeader(state);
    setText(getElement("mode"), mode);
    setText(getElement("reason"), reason);
    getElement("top").style.setProperty("--status-color", `var(--${color})`);
    document.body.classList.toggle("disconnected", !state);
    document.body.classList.toggle("no-rig", !this.live);
    renderChildren(getElement("alarms"), state?.alarms ?? [], (alarms) =>
      alarms.map(({ text, advice }) => createElement("div", "alarm", createElement("b", "", text), createElement("span", "", advice))));
    this.live?.update(state);
    if (state?.trial) showTrials(state.trial);
  }
}

new Console();
