"""Times a bag's re-run without inference and its image decoding, and reports its peak memory.

python benchmarks/rerun.py BAG
"""

import argparse
import resource
import time

from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import open_bag
from aloha_act.inference.predictor import Predictor

excluded_seconds = {"__init__": 0.0, "predict": 0.0}


def exclude_method(name):
    """Wrap the method `name` of `Predictor`, to add its duration to `excluded_seconds`."""
    method = getattr(Predictor, name)

    def timed_method(*arguments, **keywords):
        start = time.perf_counter()
        result = method(*arguments, **keywords)
        excluded_seconds[name] += time.perf_counter() - start
        return result

    setattr(Predictor, name, timed_method)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bag")
    bag_path = parser.parse_args().bag
    for name in excluded_seconds:
        exclude_method(name)
    start = time.perf_counter()
    with open_bag(bag_path) as bag:
        summary = summarize_comparisons(rerun_bag(bag, None, None, print))
        rate_hz = Provenance(bag).description.rate_hz
    other_seconds = time.perf_counter() - start - sum(excluded_seconds.values())
    rollout_seconds = summary["ticks"] / rate_hz
    print(
        f"bag {(bag.end_ns - bag.start_ns) / 1e9:.0f} s, of which rollouts {rollout_seconds:.0f} s"
    )
    print("largest difference {max_difference:g}; {incomplete} ticks incomplete".format(**summary))
    speed = rollout_seconds / other_seconds
    print(f"inference {excluded_seconds['predict']:.1f} s; the rest {speed:.0f}x real time")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
