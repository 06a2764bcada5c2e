import base64
import json
import re

import numpy as np
import pytest
from support.synthetic_bags import RIG, SyntheticRun, create_status, create_trajectory, get_stamp_ns

from aloha_act.analysis.report import samples, timeline
from aloha_act.cli.bag_files import report
from aloha_act.common.errors import UserError
from aloha_act.common.images import decode_jpeg, encode_jpeg


@pytest.fixture
def run_report(tmp_path, capsys):
    def run_report(run):
        report(run.write(tmp_path / "bag"), as_json=True)
        return json.loads(capsys.readouterr().out)

    return run_report


def read_embedded_json(tmp_path, kind):
    """Return the JSON value of each script element of the class `kind` in the report."""
    page = (tmp_path / "bag.html").read_text()
    return [json.loads(text) for text in re.findall(f'class="{kind}">(.*?)</script>', page)]


@pytest.mark.parametrize(
    ("run", "verdict", "subject", "start"),
    [
        # The last frame is from 1.98 s, and four periods at 25 Hz are 0.16 s.
        (SyntheticRun(no_frames=range(100, 120)), "stale sensor", "camera top", 2.14),
        (SyntheticRun(teleop=True, no_frames=range(100, 120)), "stale sensor", "camera top", 2.14),
        (SyntheticRun(no_answers=range(100, 130)), "late inference", "inference", 1.98),
        (SyntheticRun(no_answers=range(100, 200)), "late inference", "the next chunk", 3.16),
        (SyntheticRun(no_steps=range(100, 120)), "late inference", "the policy node", 1.98),
        (SyntheticRun(delay=9), "late inference", "inference", 0.2),
        (SyntheticRun(clamped=range(100, 130)), "clamping", "right_elbow", 2.0),
        (SyntheticRun(teleop=True, clamped=range(100, 130)), "clamping", "right_elbow", 2.0),
        (SyntheticRun(blocked=range(100, 130)), "poor tracking", "left_shoulder", 2.0),
    ],
)
def test_each_cause_is_named_and_located(run_report, run, verdict, subject, start):
    summary = run_report(run)
    assert summary["verdict"] == verdict
    assert summary["evidence"]["subject"] == subject
    assert summary["evidence"]["start_s"] == pytest.approx(start, abs=0.03)
    assert len(summary["findings"]) == 1


def test_jitter_and_a_few_clamped_ticks_are_not_anomalies(run_report):
    brief_anomalies = {
        "no_frames": range(30, 38),
        "no_steps": range(60, 68),
        "no_answers": range(90, 105),
    }
    summary = run_report(
        SyntheticRun(**brief_anomalies, clamped=range(130, 138), blocked=range(160, 166))
    )
    assert (summary["verdict"], summary["findings"], summary["warnings"]) == ("none", [], [])


def test_a_constant_delay_is_not_an_anomaly_with_real_time_chunking(run_report):
    settings = {0: ("policy/settings", create_status(get_stamp_ns(0), "", executor="rtc"))}
    assert run_report(SyntheticRun(delay=15, extra=settings))["verdict"] == "none"


def create_two_policy_run(first_executor, second_executor):
    """Return a run in which two policies each run for 3 s, with every chunk 0.3 s late."""
    policies = {0: ("old", first_executor), 165: ("new", second_executor)}
    extra = {
        tick: (
            "policy/settings",
            create_status(get_stamp_ns(tick), "", checkpoint=name, executor=executor),
        )
        for tick, (name, executor) in policies.items()
    }
    return SyntheticRun(
        ticks=320, delay=15, extra=extra, modes={160: ("idle", ""), 170: ("policy", "")}
    )


@pytest.mark.parametrize(
    ("run", "late_policy", "interval_s"),
    [
        (create_two_policy_run("rtc", "ensemble"), "new", (3, 6.4)),
        (create_two_policy_run("ensemble", "rtc"), "old", (0, 3.2)),
    ],
)
def test_alternating_policies_are_each_checked_against_their_own_executor(
    run_report, tmp_path, run, late_policy, interval_s
):
    summary = run_report(run)
    (finding,) = summary["findings"]
    assert (finding["cause"], finding["policy"]) == ("late inference", late_policy)
    assert interval_s[0] <= finding["start_s"] < finding["end_s"] <= interval_s[1]
    assert f"in a turn of {late_policy}" in summary["explanation"]
    (page,) = read_embedded_json(tmp_path, "run")
    assert [event["text"] for event in page["events"] if event["name"] == "policy"] == [
        "old",
        "new",
    ]
    assert (page["facts"]["checkpoint 1"], page["facts"]["checkpoint 2"]) == ("old", "new")


def test_each_policys_delay_threshold_follows_its_chunk_size(run_report):
    run = create_two_policy_run("rtc", "rtc")
    run.extra[171] = "policy/chunk", create_trajectory(get_stamp_ns(170), [np.zeros(14)] * 20)
    (finding,) = run_report(run)["findings"]  # 15 ticks are under half of 60 rows, but not of 20
    assert (finding["policy"], finding["subject"]) == ("new", "inference")


def test_a_bag_of_launches_with_different_settings_is_rejected(run_report):
    teleop = create_status(
        get_stamp_ns(20), "", format_version=1, rig=RIG.model_dump_json(), teleop=True
    )
    with pytest.raises(UserError, match="holds several launches"):
        run_report(SyntheticRun(ticks=40, extra={20: ("settings", teleop)}))


def test_a_stale_camera_is_the_root_cause_of_subsequent_delays_and_clamps(run_report):
    summary = run_report(SyntheticRun(ticks=300, no_frames=range(50, 150), clamped=range(152, 290)))
    causes = [finding["cause"] for finding in summary["findings"]]
    assert causes == ["stale sensor", "late inference", "clamping"]
    assert summary["verdict"] == "stale sensor"
    assert summary["evidence"]["worst"] == pytest.approx(2.0, abs=0.01)


def test_an_anomaly_that_ends_in_the_fault_outranks_longer_anomalies(run_report):
    run = SyntheticRun(
        delay=9, clamped=range(20, 60), blocked=range(175, 200), modes={180: ("fault", "x")}
    )
    summary = run_report(run)
    assert (summary["verdict"], summary["fault"]) == (
        "poor tracking",
        {"time_s": 3.6, "reason": "x"},
    )


@pytest.mark.parametrize("topic", ["policy/step", "follower/command", "mode", "settings"])
def test_a_missing_topic_is_named(run_report, topic):
    with pytest.raises(UserError, match=f"no messages on {topic}; it has "):
        run_report(SyntheticRun(ticks=80, without=(topic,)))


def test_text_from_the_bag_is_escaped_and_lost_messages_are_reported(run_report, tmp_path):
    reason = "</script><b>hot</b> <!-- data --> $style"
    loss_report = {20: ("/diagnostics", create_status(get_stamp_ns(20), "", "bag", lost=7))}
    summary = run_report(SyntheticRun(ticks=40, modes={30: ("fault", reason)}, extra=loss_report))
    assert summary["verdict"] == "none" and "lost 7 messages" in summary["warnings"][0]
    assert read_embedded_json(tmp_path, "run")[0]["summary"]["fault"]["reason"] == reason
    page = (tmp_path / "bag.html").read_text()
    assert "<b>hot" not in page and "http:" not in page and "https:" not in page


def test_the_page_shows_each_tick_and_more_frames_around_an_anomaly(run_report, tmp_path):
    run_report(SyntheticRun(ticks=250, clamped=range(200, 230)))
    (run,) = read_embedded_json(tmp_path, "run")
    applied = np.frombuffer(base64.b64decode(run["joints"]["applied"]), "<f4").reshape(14, -1)
    assert applied[0] == pytest.approx(0.4 * np.sin(np.arange(250) / 30), abs=1e-6)
    frames = [sample for sample in read_embedded_json(tmp_path, "sample") if "jpeg" in sample]
    for frame in frames:  # a frame's gray level is its tick
        level = decode_jpeg(base64.b64decode(frame["jpeg"])).mean()
        assert level == pytest.approx(frame["time"] * 50, abs=1.5)
    normal_count, anomaly_count = (
        sum(start <= frame["time"] < start + 1 for frame in frames) for start in (1, 3.5)
    )
    assert anomaly_count >= 4 * normal_count > 0


def test_a_bag_over_the_pages_size_limits_is_downsampled(run_report, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_COLUMNS", 50)
    monkeypatch.setattr(samples, "MAX_THUMBNAILS", 10)
    noise = encode_jpeg(np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8), 90)
    run_report(SyntheticRun(no_frames=range(100, 121), create_image=lambda tick: noise))
    ages = np.frombuffer(
        base64.b64decode(read_embedded_json(tmp_path, "run")[0]["ages"]["camera top"]), "<f4"
    )
    assert len(ages) == 50 and np.nanmax(ages) == pytest.approx(0.425)
    sizes = [
        len(sample["jpeg"]) for sample in read_embedded_json(tmp_path, "sample") if "jpeg" in sample
    ]
    assert 5 < len(sizes) <= 10 and max(sizes) <= 14_000 * 4 / 3 + 4


def test_the_page_cannot_overwrite_the_bag(tmp_path):
    file = next(SyntheticRun(ticks=5).write(tmp_path / "bag").glob("*.mcap"))
    with pytest.raises(UserError, match=r"\.html"):
        report(file, out=file)
