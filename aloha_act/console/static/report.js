// The report page: the root cause above the viewer, and events and settings below it.
"use strict";

// Return the parsed JSON of every script element of class `kind`.
function readEmbeddedJson(kind) {
  return [...document.querySelectorAll(`script.${kind}`)].map((node) => JSON.parse(node.textContent));
}

const [run] = readEmbeddedJson("run");
const { summary } = run;
const viewer = new Viewer(document.getElementById("viewer"), run, readEmbeddedJson("sample"), summary.findings);

function createSeekButton(time, className, ...content) {
  const button = createElement("button", `seek-button ${className}`,
    createElement("time", "", `${time.toFixed(2)} s`), createElement("span", "", ...content));
  button.onclick = () => viewer.seek(time);
  return button;
}

function showSummary(header) {
  const { verdict, explanation, fault, warnings } = summary;
  const defaultTitle = fault ? "A fault with no known cause" : "No anomaly found";
  header.className = `card ${verdict === "none" && !fault ? "good" : "bad"}`;
  header.append(
    createElement("p", "subtitle", `Bag report · ${run.name} · ${run.duration.toFixed(1)} s`),
    createElement("h1", "", verdict === "none" ? defaultTitle : verdict),
    createElement("p", "", explanation),
    ...(fault ? [createSeekButton(fault.time_s, "bad", createElement("b", "", "fault"), fault.reason)] : []),
    ...warnings.map((warning) => createElement("p", "warning", warning)),
  );
}

function showDetails(footer) {
  const findings = summary.findings.map(({ start_s, cause, text }) => ({ time: start_s, name: cause, text }));
  const rows = [...run.events, ...findings].sort((a, b) => a.time - b.time).map(({ time, kind, name, text }) =>
    createSeekButton(time, kind === "mode" && name !== "fault" ? "" : "bad", createElement("b", "", name), text));
  const facts = Object.entries(run.facts).flatMap(([name, text]) =>
    [createElement("dt", "", name.replaceAll("_", " ")), createElement("dd", "", text)]);
  footer.append(
    createElement("section", "", createElement("h2", "", "Events"), createElement("div", "card events", ...rows)),
    createElement("section", "", createElement("h2", "", "This run"), createElement("dl", "card", ...facts)),
  );
}

addEventListener("keydown", (event) => viewer.handleKey(event));
document.title = `${run.name}: ${summary.verdict}`;
showSummary(document.getElementById("summary"));
showDetails(document.getElementById("details"));
const firstActiveEvent = run.events.find((event) => event.kind === "mode" && ["policy", "teleop"].includes(event.name));
const linkedTime = /^#at=([\d.]+)$/.exec(location.hash); // seconds on the bag's own clock
viewer.seek(linkedTime ? linkedTime[1] - run.start : summary.evidence?.start_s ?? summary.fault?.time_s ?? firstActiveEvent?.time ?? 0);
