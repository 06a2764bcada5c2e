// The Trials tab: each checkpoint's summary, and every trial with a link to its bag report.
"use strict";

const OUTCOME_COLORS = { success: "good", failure: "bad", takeover: "bad", fault: "muted" };

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const formatPlural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function createSummaryCard({ label, policy, trials, successes, takeovers, faults, rate, interval }) {
  const track = createElement("div", "track");
  if (interval) {
    const [intervalBar, rateMarker] = [createElement("span", ""), createElement("i", "follower")];
    Object.assign(intervalBar.style, { left: formatPercent(interval[0]), width: formatPercent(interval[1] - interval[0]) });
    rateMarker.style.left = formatPercent(rate);
    track.append(intervalBar, rateMarker);
  }
  return createElement("div", "card",
    createElement("h3", "", `${label} · ${policy || "hidden until the end"}`),
    createElement("b", "", rate === null ? "–" : formatPercent(rate), createElement("small", "", `${successes} of ${trials}`)),
    track,
    createElement("p", "", interval ? `95% interval: ${interval.map(formatPercent).join(" to ")}` : "No result yet"),
    createElement("p", "", `${formatPlural(takeovers, "takeover")} included; ${formatPlural(faults, "rig fault")} excluded`));
}

function createTrialRow({ label, outcome, reason, seed, bag, start_ns }, number, blind) {
  const query = new URLSearchParams(location.search);
  query.set("attempt", start_ns);
  const link = Object.assign(createElement("a", "", "Bag report"), { href: `report?${query}#at=${start_ns / 1e9}`, target: "_blank" });
  const notes = [seed !== null && `seed ${seed}`, reason].filter(Boolean).join(" · ");
  const cells = [`${number}`, label, createElement("span", `pill ${OUTCOME_COLORS[outcome]}`, outcome), notes];
  return createElement("tr", "", ...[...cells, !bag ? "" : blind ? "Report at the end" : link].map((cell) => createElement("td", "", cell)));
}

function showTrials({ tally, attempts, blind }) {
  renderChildren(getElement("trial-summaries"), tally, () => tally.map(createSummaryCard));
  renderChildren(getElement("trial-rows"), [attempts, blind], () => {
    const earlierCount = tally.reduce((sum, summary) => sum + summary.trials + summary.faults, 0) - attempts.length;
    return attempts.map((record, n) => createTrialRow(record, earlierCount + n + 1, blind)).reverse();
  });
}
