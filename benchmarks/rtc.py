"""Sweeps inference delay over the executors on the cube, as the Real-Time Chunking paper does.

python benchmarks/rtc.py POLICY [--prefix-policy POLICY]

Every trial is saved in the results file, so a command resumes, and a larger sweep adds to it.
"""

import argparse
import hashlib
import json
import sys
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import atomic_write
from aloha_act.evaluation.evaluator import EvaluationCase, evaluate_cases, select_unseen_seeds
from aloha_act.evaluation.statistics import TrialMetrics, summarize_trials
from aloha_act.evaluation.trial_runner import TrialConfig
from aloha_act.inference.schedulers.config import select_scheduler_config
from aloha_act.policies.spec import get_checkpoint_path, read_spec
from aloha_act.sim.trial import FIRST_EVALUATION_SEED, Trial

TRAINED_PREFIX = "trained-prefix"  # the executor rtc, with --prefix-policy
STYLES = {  # Okabe and Ito's colors
    "rtc": ("#0072b2", "o"),
    TRAINED_PREFIX: ("#56b4e9", "D"),
    "hard-mask": ("#009e73", "s"),
    "naive": ("#d55e00", "^"),
    "sync": ("#555555", "v"),
    "ensemble": ("#cc79a7", "x"),
}
VARIANTS = {"plain": "The cube lies still", "slide": "The cube slides 3 cm"}


@dataclass(frozen=True)
class Point:
    variant: str
    executor: str
    delay: int


class Sweep:
    def __init__(self, arguments):
        self._ticks, self._results_path = arguments.ticks, arguments.results
        self._policies = {False: get_checkpoint_path(arguments.policy)}
        if arguments.prefix_policy:
            self._policies[True] = get_checkpoint_path(arguments.prefix_policy)
        self._specs = {has_prefix: read_spec(path) for has_prefix, path in self._policies.items()}
        for has_prefix, spec in self._specs.items():
            is_flow = spec.policy_type == "flow"
            if not is_flow or bool(spec.policy_settings.max_trained_delay) != has_prefix:
                kind = "with" if has_prefix else "without"
                raise UserError(
                    f"{self._policies[has_prefix]}: expected a flow policy {kind} a trained prefix"
                )
        self.rate_hz = self._specs[False].rate_hz
        self.seeds = select_unseen_seeds(
            self._specs.values(), FIRST_EVALUATION_SEED, arguments.episodes
        )
        self._results = (
            json.loads(self._results_path.read_text()) if self._results_path.exists() else {}
        )

    def run(self, points):
        """Run the trials that the results file lacks, and save it after each point."""
        missing = {
            (key, seed): EvaluationCase(policy, "transfer_cube", config, seed)
            for key, policy, config in map(self._resolve_point, points)
            for seed in self.seeds
            if str(seed) not in self._results.get(key, {})
        }
        outcomes = evaluate_cases(list(missing.values())) if missing else ()
        last_seeds = dict(missing.keys())
        for done_count, ((key, seed), outcome) in enumerate(zip(missing, outcomes, strict=True), 1):
            self._results.setdefault(key, {})[str(seed)] = asdict(outcome)
            if seed == last_seeds[key]:
                with atomic_write(self._results_path) as temporary_path:
                    temporary_path.write_text(json.dumps(self._results))
                print(f"{done_count} of {len(missing)} trials: {key}", file=sys.stderr)

    def summarize_point(self, point):
        results = self._results[self._resolve_point(point)[0]]
        fields = (results[str(seed)] for seed in self.seeds)
        return summarize_trials(
            [TrialMetrics(**values | {"trial": Trial(**values["trial"])}) for values in fields],
            self.rate_hz,
        )

    def _resolve_point(self, point):
        """Return the point's key in the results file, its checkpoint and its `TrialConfig`."""
        has_prefix = point.executor == TRAINED_PREFIX
        executor = "rtc" if has_prefix else point.executor
        if point.delay == 0 and executor in ("hard-mask", "sync"):
            executor = "naive"  # with no delay, the three executors are equivalent
        scheduler_config = select_scheduler_config(True, executor)
        config = TrialConfig(scheduler_config, point.delay, self._ticks, point.variant == "slide")
        # The spec holds the weights' hash, and the sampler's settings, which can be edited.
        spec = self._specs[has_prefix].model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(spec.encode()).hexdigest()
        key = f"{point.variant} {executor} delay={point.delay} ticks={self._ticks} {digest[:12]}"
        return key, self._policies[has_prefix], config


def format_table(summaries):
    def format_number(value, digits):
        return "" if value is None else f"{value:.{digits}f}"

    header = "Cube", "Delay, ticks", "Executor", "Held, % (95 % interval)", "Faults", "Finish, s"
    yield f"| {' | '.join(header)} | Seam, rad/s² (worst) |"
    yield "|---" * 7 + "|"
    for point, summary in summaries.items():
        low, high = summary["held_interval"]
        success = f"{100 * summary['held_rate']:.0f} ({100 * low:.0f} to {100 * high:.0f})"
        mean, worst = (
            format_number(summary[f"{kind}seam_acceleration"], 0) for kind in ("", "max_")
        )
        fault_count = sum(bool(failure["fault"]) for failure in summary["failures"])
        cells = point.variant, point.delay, point.executor, success, fault_count
        cells += format_number(summary["finish_seconds"], 2), f"{mean} ({worst})" if mean else ""
        yield f"| {' | '.join(map(str, cells))} |"


def plot_summaries(summaries, variants, executors, delays, rate_hz, path):
    size = 11, 3.1 * len(variants) + 0.5
    figure, grid = plt.subplots(
        len(variants),
        3,
        figsize=size,
        sharex=True,
        sharey="col",
        squeeze=False,
        layout="constrained",
    )
    delays_ms = np.array(delays) * 1000 / rate_hz
    for (success_axes, finish_axes, seam_axes), variant in zip(grid, variants, strict=True):
        for index, executor in enumerate(executors):
            line = [summaries[Point(variant, executor, delay)] for delay in delays]
            values = {
                name: np.array([summary[name] for summary in line], float)
                for name in ("held_rate", "held_interval", "finish_seconds", "seam_acceleration")
            }
            color, marker = STYLES[executor]
            style = {"color": color, "marker": marker, "markersize": 4, "linewidth": 1.3}
            offset_ms = 5 * (
                index - (len(executors) - 1) / 2
            )  # ms, so that the error bars do not overlap
            errors = 100 * np.abs(values["held_interval"].T - values["held_rate"])
            rates = 100 * values["held_rate"]
            success_axes.errorbar(delays_ms + offset_ms, rates, errors, elinewidth=0.6, **style)
            finish_axes.plot(delays_ms, values["finish_seconds"], **style)
            seam_axes.plot(delays_ms, values["seam_acceleration"], label=executor, **style)
        success_axes.set(ylabel="Held, % (95 % interval)", ylim=(-3, 103))
        success_axes.set_title(VARIANTS[variant], loc="left", fontweight="bold")
        finish_axes.set(ylabel="Time to finish, s")
        seam_axes.set(ylabel="Seam acceleration, rad/s²", yscale="log")
        seam_axes.yaxis.set_minor_locator(LogLocator(subs=(2, 5)))
        seam_axes.yaxis.set(major_formatter="{x:g}", minor_formatter="{x:g}")
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    for axes in grid[-1]:
        axes.set(xlabel="Inference delay, ms", xticks=delays_ms)
    lines, names = grid[0, 2].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside upper center", ncols=len(names), frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy", help="a flow checkpoint")
    parser.add_argument("--prefix-policy", help=f"one trained with a prefix, for {TRAINED_PREFIX}")
    parser.add_argument("--executors", nargs="+", choices=STYLES, default=list(STYLES))
    parser.add_argument("--delays", nargs="+", type=int, default=[0, 5, 10, 15, 20], help="ticks")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--episodes", type=int, default=100, help="trials for each point")
    parser.add_argument("--ticks", type=int, default=800, help="maximum length of a trial")
    parser.add_argument("--results", type=Path, default=Path("rtc.json"))
    parser.add_argument("--plot", type=Path, default=Path("rtc.png"))
    arguments = parser.parse_args()
    executors = [
        name for name in arguments.executors if name != TRAINED_PREFIX or arguments.prefix_policy
    ]
    variants, delays = arguments.variants, sorted(arguments.delays)
    if not executors:
        parser.error(f"--executors {TRAINED_PREFIX} requires --prefix-policy")
    for name, value, minimum in [
        ("--delays", delays[0], 0),
        ("--episodes", arguments.episodes, 1),
        ("--ticks", arguments.ticks, 1),
    ]:
        if value < minimum:
            parser.error(f"{name} is {value}, expected at least {minimum}")
    points = [
        Point(variant, name, delay) for variant, delay, name in product(variants, delays, executors)
    ]

    sweep = Sweep(arguments)
    # The ensemble with no delay infers on every tick, so it comes last.
    sweep.run(sorted(points, key=lambda point: (point.executor, point.delay) == ("ensemble", 0)))
    summaries = {point: sweep.summarize_point(point) for point in points}
    print("\n".join(format_table(summaries)))
    plot_summaries(summaries, variants, executors, delays, sweep.rate_hz, arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
