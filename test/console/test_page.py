"""The page in a real browser, against the server alone."""

import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from playwright.sync_api import expect
from support.console import FakeRig, Tunnel, needs_chromium, open_page
from support.episode_variants import write_legacy
from support.graph import wait_until
from support.rigs import write_rig
from support.synthetic_bags import SyntheticRun, get_stamp_ns

from aloha_act.common.clock import SECOND_NS, Stamped
from aloha_act.console.server import Console
from aloha_act.datasets.annotations import read_annotations
from aloha_act.protocol.status import Diagnostics
from aloha_act.robot.rig import load_rig

pytestmark = needs_chromium

MARKUP = "<img src=x onerror=alert(1)>"
WITHOUT_ROS = "import sys; sys.modules['rclpy'] = None; from aloha_act.cli.main import main; main()"
# Returns the mode text and the stale camera count after 1 s on the page's clock.
READ_STATUS_AFTER_1_S = """() => new Promise((resolve) => setTimeout(() => resolve([
    document.querySelector("#mode").textContent, document.querySelectorAll(".stale").length,
]), 1000))"""


def test_stale_data_is_marked_through_a_tunnel_and_space_only_calls_stop(browser):
    rig = FakeRig()
    with (
        Console("127.0.0.1", 0, None, (rig, rig)) as console,
        Tunnel(console.port) as tunnel,
        open_page(browser, tunnel.url) as page,
    ):
        expect(page.locator(".badge")).to_have_text(["live"] * 4)
        page.get_by_role("button", name="Home").click()
        page.keyboard.press("Space")  # while Home has the focus
        page.locator("#stop").click()
        wait_until(lambda: len(rig.called_services) == 3)
        assert rig.called_services == ["mode/home", "mode/stop", "mode/stop"]

        rig.frozen_cameras = {"angle"}
        assert page.evaluate(READ_STATUS_AFTER_1_S)[1] >= 1
        expect(page.locator(".badge")).to_have_text(["live", "", "live", "live"])
        expect(page.locator(".stale")).to_contain_text("Not live")

        rig.frozen_cameras, tunnel.stalled = set(), True
        assert page.evaluate(READ_STATUS_AFTER_1_S) == ["No connection", 4]
        expect(page.get_by_role("button", name="Home")).to_be_disabled()
        rig.mode, rig.reason, tunnel.stalled = "fault", f"elbow: too hot {MARKUP}", False
        expect(page.locator(".alarm")).to_contain_text(f"{MARKUP}Let the servo cool")
        expect(page.locator(".badge")).to_have_text(["live"] * 4)


def test_a_one_arm_rig_at_30_hz_has_one_column_of_gauges_and_no_rate_warning(browser, tmp_path):
    rig = FakeRig(rig=load_rig(write_rig(tmp_path, ("right",), 30)))
    stamp_ns = rig.now_ns() + 600 * SECOND_NS  # never stale during the test
    rig.joints = {
        "follower": Stamped(stamp_ns, np.zeros(7)),
        "right": Stamped(stamp_ns, np.arange(7) / 100),
    }

    def report_ticks(tick_count, missed_count):
        metrics = {"ticks": tick_count, "missed_ticks": missed_count, "right_temperature": 31}
        rig.on_diagnostics(stamp_ns, Diagnostics("follower", None, metrics))

    report_ticks(0, 0)
    report_ticks(30, 0)
    with (
        Console("127.0.0.1", 0, None, (rig, rig)) as console,
        open_page(browser, console.url) as page,
    ):
        expect(page.locator(".joint-gauge b")).to_have_text([f"0.0{index}" for index in range(7)])
        boxes = [gauge.bounding_box() for gauge in page.locator(".joint-gauge").all()]
        arms_box = page.locator("#arms").bounding_box()
        assert {(box["x"], box["width"]) for box in boxes} == {(arms_box["x"], arms_box["width"])}
        expect(page.locator(".metric h3")).to_have_text(["tick", "right arm"])
        expect(page.locator(".metric b")).to_have_text(["30Hz", "31°C"])
        expect(page.locator(".over-limit")).to_have_count(0)
        report_ticks(57, 3)
        expect(page.locator(".over-limit b")).to_have_text("27Hz")


def test_another_origin_can_neither_connect_nor_frame_the_page(browser, tmp_path):
    rig = FakeRig()
    other_server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=other_server.serve_forever, args=[0.01]).start()
    try:
        with Console("127.0.0.1", 0, None, (rig, rig)) as console, browser.new_page() as page:
            (tmp_path / "index.html").write_text(f'<iframe src="{console.url}"></iframe>')
            page.goto(f"http://127.0.0.1:{other_server.server_port}/")
            assert page.frames[1].locator("#stop").count() == 0
            can_connect = """(url) => new Promise((resolve) => Object.assign(new WebSocket(url),
                {onopen: () => resolve(true), onerror: () => resolve(false)}))"""
            websocket_urls = [
                f"ws://127.0.0.1:{console.port}/{path}" for path in ("commands", "frames")
            ]
            assert [page.evaluate(can_connect, url) for url in websocket_urls] == [False, False]
            page.goto(console.url)
            assert [page.evaluate(can_connect, url) for url in websocket_urls] == [True, True]
    finally:
        other_server.shutdown()
        other_server.server_close()


def test_directory_review_works_without_ros_and_escapes_names(browser, tmp_path):
    path = write_legacy(tmp_path / MARKUP / "episode_0.hdf5", 25)
    command = [sys.executable, "-c", WITHOUT_ROS, "console", tmp_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with open_page(browser, server.stdout.readline().split()[-1]) as page:
                expect(page.locator("#rows tr")).to_have_text([f"{MARKUP}/episode_00.5 sgood"])
                expect(page.locator("#stop")).to_be_hidden()
                page.get_by_role("button", name="Play").click()
                expect(page.locator(".camera span").first).to_have_text("0.48 s")
                page.get_by_role("button", name="Start here").click()
                expect(page.locator("#toast")).to_contain_text("must start before it ends")

                page.locator("#reject-reason").fill(MARKUP)
                page.get_by_role("button", name="Reject").click()
                expect(page.locator("#episode-state")).to_contain_text(MARKUP)
                assert read_annotations(path).rejected == MARKUP
                assert page.locator("img[src=x]").count() == 0
                page.get_by_role("button", name="Keep").click()
                expect(page.locator("#episode-state")).to_have_text("Training uses it")
                page.get_by_role("button", name="Undo").click()
                expect(page.locator("#rows .pill")).to_have_text("rejected")
        finally:
            server.terminate()
    assert server.returncode == 0


def test_trial_links_to_its_start_time_in_the_bag_report(browser, tmp_path):
    rig, bag = FakeRig("rollout", trials=True), SyntheticRun(ticks=100).write(tmp_path / "bag")
    rig.set_trial_status(bag, start_ns=get_stamp_ns(60) + 1)
    with (
        Console("127.0.0.1", 0, None, (rig, rig), bag) as console,
        open_page(browser, f"{console.url}#trials") as page,
    ):
        expect(page.locator("#trial-summaries")).to_contain_text("<i>cups</i>80%20 of 25")
        expect(page.locator("#trial-summaries")).to_contain_text("61% to 91%")
        expect(page.locator("#trial-rows td")).to_contain_text(["26", "failure", "<b>dropped</b>"])
        page.goto(page.get_by_role("link", name="Bag report").evaluate("(link) => link.href"))
        expect(page.locator("h1")).to_have_text("No anomaly found")
        expect(page.locator(".health figure")).to_have_count(4)
        expect(page.locator("output")).to_have_text("1.20 s")
        page.keyboard.press("ArrowRight")
        expect(page.locator("output")).to_have_text("1.22 s")
