from support.graph import Graph
from support.resting_policy import save_resting_policy

from aloha_act.analysis.rerun import rerun_bag, summarize_comparisons
from aloha_act.bags.provenance import Provenance
from aloha_act.bags.reader import open_bag
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.spec import read_spec
from aloha_act.protocol import topics


def test_a_flow_policy_runs_live_with_rtc_and_its_bag_reruns_exactly(tmp_path):
    policy, bag = save_resting_policy(tmp_path / "flow"), tmp_path / "bag"
    with Graph(tmp_path, "rollout", policy=policy, execution_horizon=10, bag=bag) as graph:
        chunks = graph.collect_messages(topics.POLICY_CHUNK)
        graph.wait_until(lambda: len(chunks) > 3)
        graph.call_service("mode/stop")
    with open_bag(bag) as reader:
        provenance = Provenance(reader)
        unchanged = summarize_comparisons(rerun_bag(reader, None, None, print))
        unguided = summarize_comparisons(rerun_bag(reader, None, "naive", print))
    assert provenance.schedule == SchedulerConfig("rtc", 10)
    assert provenance.get_scheduler_config(read_spec("example"), executor=None) == SchedulerConfig(
        "ensemble"
    )
    assert unchanged["ticks"] > 30 and (unchanged["max_difference"], unchanged["one_sided"]) == (
        0,
        0,
    )
    assert unguided["max_difference"] > 1e-4
