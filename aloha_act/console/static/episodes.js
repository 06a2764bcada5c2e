// The Episodes tab: the table, and one episode on the bag report's viewer.
"use strict";

const TABLE_PERIOD_MS = 1000;

// A viewer that fetches the frames at the cursor.
// One request is pending at a time, so a slow connection skips frames.
class EpisodeViewer extends Viewer {
  constructor(root, run, fetchFrames) {
    super(root, run, [], []);
    this.fetchFrames = fetchFrames;
  }

  async drawCameras(time) {
    const { rate, duration } = this.run;
    const index = Math.min(Math.round(time * rate), Math.round(duration * rate) - 1);
    if (this.fetching || index === this.displayedIndex) return;
    this.fetching = true;
    const frames = await this.fetchFrames(index);
    this.run.cameras.forEach((camera, n) => {
      this.cameras[n].frames = [{ time: index / rate, jpeg: frames?.[camera] }];
    });
    super.drawCameras(Infinity);
    Object.assign(this, { fetching: false, displayedIndex: index });
    this.drawCameras(this.view.time);
  }

  // Shade the timesteps outside `trim`, a [start, end) pair or null.
  showTrim(trim) {
    const { rate, duration } = this.run;
    const [start, end] = trim?.map((index) => index / rate) ?? [0, duration];
    const trimmedIntervals = [{ start_s: 0, end_s: start }, { start_s: end, end_s: duration }];
    this.view.findings = trimmedIntervals.filter((interval) => interval.start_s < interval.end_s);
    this.requestDraw();
  }
}

// Return the [label, color] of an episode's state.
function getEpisodeState({ rejected, unfit, findings, checked }) {
  if (rejected) return ["rejected", "muted"];
  if (findings.length) return [findings[0].kind, "bad"];
  if (unfit) return ["skipped", "muted"];
  return checked ? ["good", "good"] : ["checking", "muted"];
}

class EpisodesTab {
  constructor() {
    Object.assign(this, { connection: new Connection("review"), episodes: [], selected: null, viewer: null });
    const createEditHandler = (method, getArguments) => async () =>
      this.showTable(await this.callWorker(method, { name: this.selected.name, ...getArguments?.() }));
    getElement("keep").onclick = createEditHandler("keep_episode");
    getElement("reject").onclick = createEditHandler("reject_episode", () => ({ reason: getElement("reject-reason").value }));
    getElement("trim-start").onclick = createEditHandler("trim_episode", () => ({ start_s: this.viewer.view.time }));
    getElement("trim-end").onclick = createEditHandler("trim_episode", () => ({ end_s: this.viewer.view.time }));
    getElement("trim-none").onclick = createEditHandler("trim_episode", () => ({ start_s: 0, end_s: this.viewer.run.duration }));
    getElement("undo").onclick = async () => this.showTable(await this.callWorker("undo_change"));
    addEventListener("keydown", (event) => {
      if (!getElement("episodes").hidden && event.target.tagName !== "INPUT") this.viewer?.handleKey(event);
    });
    this.pollTable();
  }

  async callWorker(method, request) {
    const response = JSON.parse(await this.connection.sendRequest({ method, ...request })) ?? { error: "There is no connection." };
    if (response.error) showToast(response.error);
    return response.result;
  }

  async pollTable() {
    for (;;) {
      const isVisible = !document.hidden && !getElement("episodes").hidden && this.connection.isOpen;
      if (isVisible) this.showTable(await this.callWorker("list_episodes"));
      else if (this.viewer?.playing) this.viewer.togglePlay();
      await sleep(isVisible ? TABLE_PERIOD_MS : 100);
    }
  }

  showTable(table) {
    if (!table) return;
    const { episodes, outside, undo } = table;
    this.episodes = episodes;
    const uncheckedCount = episodes.filter((episode) => !episode.checked).length;
    setText(getElement("list-count"), `${episodes.length} episode${episodes.length === 1 ? "" : "s"}`);
    setText(getElement("list-note"), [
      `${episodes.filter((episode) => !episode.unfit && episode.seconds).length} for training`,
      uncheckedCount && `${uncheckedCount} still to check`, outside && `${outside} outside the directory and not shown`,
    ].filter(Boolean).join(" · "));
    Object.assign(getElement("undo"), { disabled: !undo, title: undo ?? "" });
    const current = episodes.find(({ name, file }) => name === this.selected?.name && file === this.selected.file);
    if (current) this.showSelected(current);
    else this.selectEpisode(episodes[0]);
  }

  async selectEpisode(episode) {
    if (this.viewer?.playing) this.viewer.togglePlay();
    this.viewer = null;
    getElement("viewer").replaceChildren();
    getElement("reject-reason").value = "";
    this.showSelected(episode);
    if (!episode?.seconds) return; // its finding explains why it cannot be opened
    const { name } = episode;
    const loadRequest = (this.loadRequest = this.callWorker("load_episode", { name }));
    const run = await loadRequest;
    if (!run || loadRequest !== this.loadRequest || name !== this.selected?.name) return;
    this.viewer = new EpisodeViewer(getElement("viewer"), run, (index) => this.callWorker("read_frames", { name, index }));
    this.viewer.seek((episode.trim?.[0] ?? 0) / run.rate);
    this.showSelected(this.selected);
  }

  showSelected(episode) {
    this.selected = episode;
    renderChildren(getElement("rows"), [this.episodes, episode?.name], () => this.episodes.map((entry) => this.createRow(entry)));
    getElement("episode").hidden = !episode;
    if (!episode) return;
    const { name, unfit, seconds, findings, trim, rejected } = episode;
    setText(getElement("episode-name"), name);
    setText(getElement("episode-state"), unfit ? `Training skips it: ${unfit}` : seconds ? "Training uses it" : "");
    renderChildren(getElement("findings"), findings, () => findings.map(({ kind, text, index }) => {
      const button = createElement("button", "seek-button bad", createElement("span", "", createElement("b", "", kind), text));
      button.onclick = () => index !== null && this.viewer?.seek(index / this.viewer.run.rate);
      return button;
    }));
    getElement("keep").disabled = !rejected;
    getElement("trim-start").disabled = getElement("trim-end").disabled = !this.viewer;
    getElement("trim-none").disabled = !this.viewer || !trim;
    this.viewer?.showTrim(trim);
  }

  createRow(episode) {
    const [state, color] = getEpisodeState(episode);
    const length = [`${episode.seconds.toFixed(1)} s`, createElement("small", "", episode.trim ? "trimmed" : "")];
    const row = createElement("tr", episode.name === this.selected?.name ? "selected" : "",
      createElement("td", "", createElement("button", "", episode.name.replace(/\.hdf5$/, ""))),
      createElement("td", "", ...length), createElement("td", "", createElement("span", `pill ${color}`, state)));
    row.onclick = () => this.selectEpisode(episode);
    return row;
  }
}
