"""Runs live simulated trials through a loopback server with replies delayed by 200 +/- 100 ms.

tools/isolated.sh python benchmarks/remote.py example-flow [--trials N] [--executor E]
"""

import argparse
import re
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

from aloha_act.analysis.rerun import iterate_recorded_steps
from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import open_bag
from aloha_act.protocol import topics

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.servers import Relay

ALOHA_ACT = [sys.executable, "-m", "aloha_act"]


def run_trials(arguments, bag):
    """Return the launch's output, and the delay in s that was added to each reply."""
    server_command = [*ALOHA_ACT, "serve", arguments.policy, "--port", "0"]
    with subprocess.Popen(server_command, stdout=subprocess.PIPE, text=True) as server:
        try:
            first_line = server.stdout.readline() or sys.exit("the server did not start")
            relay = Relay(first_line.split()[-1], delay=0.2, jitter=0.1, seed=arguments.seed)
            with relay.run_server() as address:
                launch_arguments = [
                    f"policy:={address}",
                    f"trials:={arguments.trials}",
                    f"bag:={bag}",
                ]
                launch_arguments += (
                    [f"executor:={arguments.executor}"] if arguments.executor else []
                )
                launch = subprocess.run(
                    [*ALOHA_ACT, "launch", "rollout", *launch_arguments],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
        finally:
            server.terminate()
    if launch.returncode or "trial 1," not in launch.stdout:
        sys.exit(launch.stdout)
    return launch.stdout, np.array(relay.delays)


def count_ticks(bag):
    """Return the counts of all ticks, of those with no command, and of those that repeat one.

    Each rollout is counted from its first command.
    """
    description = Provenance(bag).description
    steps = [
        step for step in iterate_recorded_steps(bag, description, []) if step.command is not None
    ]
    pairs = [
        (previous, step)
        for previous, step in pairwise(steps)
        if previous.record.first_tick == step.record.first_tick
    ]
    gaps = [
        description.get_tick(step.record.stamp_ns) - description.get_tick(previous.record.stamp_ns)
        for previous, step in pairs
    ]
    waiting_count = sum(np.array_equal(previous.command, step.command) for previous, step in pairs)
    return sum(gaps), sum(gaps) - len(gaps), waiting_count


def read_metrics(bag, node):
    messages = map(bag.decode, bag.iterate_messages([topics.DIAGNOSTICS.name]))
    return [
        topics.DIAGNOSTICS.decode(message).metrics
        for message in messages
        if message.status[0].name == node
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--executor")
    parser.add_argument("--seed", type=int, default=0, help="seed of the delays")
    with tempfile.TemporaryDirectory() as directory:
        output, delays = run_trials(parser.parse_args(), Path(directory, "bag"))
        with open_bag(Path(directory, "bag")) as bag:
            tick_count, uncommanded_count, waiting_count = count_ticks(bag)
            bridge, policy = read_metrics(bag, "follower"), read_metrics(bag, "policy")
    print(*re.findall(r"trial \d+, .*", output), sep="\n")
    print(f"{len(delays)} replies delayed by {delays.min():.3f} to {delays.max():.3f} s")
    print(f"the bridge missed {bridge[-1]['missed_ticks']} of {bridge[-1]['ticks']} ticks")
    print(
        f"of {tick_count} ticks, {uncommanded_count} had no command "
        f"and {waiting_count} waited for a chunk"
    )
    for stage in ("prepare_ms", "network_ms", "server_ms"):
        values = [float(metrics[stage]) for metrics in policy if stage in metrics]
        print(f"median {stage}: {np.median(values):.1f}")
