"""Alternates recording and rollouts on rig:=virtual, while nodes are killed and devices fail.

tools/isolated.sh python benchmarks/soak.py [--minutes M] [--seed S]

On a violation it exits 1 and keeps its directory: each graph's log, events and register writes.
"""

import argparse
import math
import re
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from io import StringIO
from itertools import cycle
from pathlib import Path
from random import Random

from aloha_act.robot.rig import load_rig

sys.path.append(str(Path(__file__).parents[1] / "test"))
from soaking.disturbances import generate_disturbances
from soaking.episodes import EpisodeMonitor
from soaking.graph_run import GraphRun
from soaking.motion import find_hold_violations, find_limit_violations
from soaking.resources import ResourceMonitor

GRAPH_MINUTES = 5
MIN_GRAPH_S = 30
POLICIES = (None, "example", None, "example-flow")  # None is a teleop graph
MAX_MEMORY_GROWTH_MB, MAX_DESCRIPTOR_GROWTH, MAX_SHARED_MEMORY_GROWTH_MB = 8, 2, 1
# The bridge also exits 1 when it ends in a fault. Any node may exit 2 at its start, as when its
# servos time out on a loaded machine.
CRASH_PATTERN = re.compile(
    r"Traceback.*|node \w+ does not stop|node (?!follower)\w+ exited with code [^2]"
)
KILLED_PATTERN = re.compile(r"node (\w+) was killed by")
TRIAL_PATTERN = re.compile(r"trial \d+, seed \d+: (success|failure);")
EPISODE_PATTERN = re.compile(": kept /")
MAX_PRINTED_VIOLATIONS = 5  # for each check


class Soak:
    def __init__(self, directory, seed):
        self.counts, self.violations = Counter(), defaultdict(list)
        self._directory, self._seed = directory, seed
        self._episodes, self._resources = EpisodeMonitor(), ResourceMonitor()

    def run(self, minutes):
        deadline = time.monotonic() + 60 * minutes
        policies = cycle(POLICIES)
        while (remaining_s := deadline - time.monotonic()) > MIN_GRAPH_S:
            duration_s = min(60 * GRAPH_MINUTES, 30 * minutes, remaining_s)
            self._run_graph(next(policies), time.monotonic() + duration_s)
        self.violations["episodes"] += self._episodes.find_violations()

    def _run_graph(self, policy, deadline):
        self.counts["graphs"] += 1
        launch_mode = "rollout" if policy else "teleop"
        (directory := self._directory / f"{self.counts['graphs']}_{launch_mode}").mkdir()
        arguments = {"rig": "virtual", "dataset": self._directory / launch_mode, "console": 0}
        arguments |= {"policy": policy} if policy else {}

        def update_monitors(graph):
            self._episodes.update(graph)
            self._resources.update(graph, policy or launch_mode)

        graph_run = GraphRun(directory, launch_mode, arguments, update_monitors)
        seed = f"{self._seed} {directory.name}"
        with redirect_stdout(StringIO()):
            disturbances = generate_disturbances(Random(seed), is_teleop=not policy)
            output, arm_writes = graph_run.run(deadline, disturbances, Random(f"{seed} timing"))
        shutil.rmtree(directory / "bags", ignore_errors=True)  # hundreds of MB
        self._check_graph(directory.name, graph_run, output, arm_writes)
        name, pattern = ("trials", TRIAL_PATTERN) if policy else ("demonstrations", EPISODE_PATTERN)
        self.counts[name] += len(pattern.findall(output))

    def _check_graph(self, label, graph_run, output, arm_writes):
        def add_violations(check, messages, prefix=label):
            self.violations[check] += (f"{prefix}: {message}" for message in messages)

        rig = load_rig("virtual")
        for arm, writes in arm_writes.items():
            role, prefix = arm.split("_")[0], f"{label}: {arm}"
            rest_pose = rig.get_arms(role).rest_pose
            add_violations("limits", find_limit_violations(writes, role, rest_pose), prefix)
            add_violations("holds", find_hold_violations(writes, graph_run.hold_intervals), prefix)
            self.counts["goals"] += sum(write.kind == "goal" for write in writes)
        unexpected_kills = Counter(KILLED_PATTERN.findall(output)) - graph_run.kill_counts
        add_violations("processes", graph_run.errors)
        add_violations("processes", (f"{node} was killed" for node in unexpected_kills))
        add_violations("processes", CRASH_PATTERN.findall(output))
        self.counts += graph_run.event_counts

    def summarize_checks(self, minutes):
        """Return (description, measurement, violations) for each check."""
        counts, violations = self.counts, self.violations
        min_count = math.ceil(minutes / GRAPH_MINUTES)
        events = ["demonstrations", "trials", "kill", "failure", "faults"]
        expected_counts = dict.fromkeys(events, min_count) | {"goals": 1000 * min_count}
        low_counts = [
            f"the count of '{name}' is {counts[name]}, expected at least {expected}"
            for name, expected in expected_counts.items()
            if counts[name] < expected
        ]
        coverage = (
            "{demonstrations} demonstrations, {trials} complete trials; {kill} kills, "
            "{freeze} freezes, {failure} device failures, {glitch} glitches"
        ).format_map(counts)
        episodes = f"{len(self._episodes.saved_episodes)} episodes"
        graphs = "{graphs} graphs, of which {early_exits} ended early".format_map(counts)
        growth = self._resources.compute_process_growth()
        memory = [(label, mb) for label, mb, _ in growth]
        descriptors = [(label, count) for label, _, count in growth]
        shared_memory = [("/dev/shm", self._resources.compute_shared_memory_growth())]
        return [
            ("Coverage is sufficient", coverage, low_counts),
            ("Saved episodes are complete and unchanged", episodes, violations["episodes"]),
            ("Goals are within the limits", f"{counts['goals']:,} goals", violations["limits"]),
            ("Nothing moves in a fault", f"{counts['faults']} faults", violations["holds"]),
            ("No crash, hang or orphan", graphs, violations["processes"]),
            check_growth("Memory", memory, MAX_MEMORY_GROWTH_MB, " MB"),
            check_growth("File descriptors", descriptors, MAX_DESCRIPTOR_GROWTH, ""),
            check_growth("Shared memory", shared_memory, MAX_SHARED_MEMORY_GROWTH_MB, " MB"),
        ]


def check_growth(resource, growth, limit, unit):
    """Return (description, largest growth, violations) for the (label, value) pairs `growth`."""
    description = f"{resource}: up by {limit}{unit} at most"
    if not growth:
        return description, "", ["no process ran long enough to be sampled"]
    formatted = [(value, f"{value:+.1f}{unit} ({label})") for label, value in growth]
    return description, max(formatted)[1], [text for value, text in formatted if value > limit]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.minutes < 2:
        parser.error(f"--minutes is {arguments.minutes:g}, expected at least 2 for two graphs")
    directory = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"soaking for {arguments.minutes:g} minutes in {directory}", file=sys.stderr)
    soak = Soak(directory, arguments.seed)
    soak.run(arguments.minutes)
    messages = []
    print("| Check | Measured | Violations |\n|---|---|---|")
    for description, measurement, violations in soak.summarize_checks(arguments.minutes):
        print(f"| {description} | {measurement} | {len(violations)} |")
        messages += [f"{description}: {text}" for text in violations[:MAX_PRINTED_VIOLATIONS]]
    if messages:
        sys.exit("\n".join([*messages, f"the logs are in {directory}"]))
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
