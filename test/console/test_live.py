"""A real browser on the live simulated graph."""

import re
import socket

import psutil
import torch
import yaml
from playwright.sync_api import expect
from support.console import needs_chromium, open_page, wait_for_console_url
from support.constants import START_POSE
from support.graph import Graph
from support.tiny_policy import ACT_CONFIG, create_tiny_model

from aloha_act import open_episode
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.robot.rig import get_rig_path

pytestmark = needs_chromium


def write_one_camera_rig(directory):
    rig = yaml.safe_load(get_rig_path("sim").read_text())
    rig["cameras"] = {"top": rig["cameras"]["top"]}
    # Long timeouts, since a software-rendering browser shares the graph's cores.
    rig["safety"] = {"ramp_speed": 1.5, "max_age": 0.5, "max_silence": 2}
    (path := directory / "rig.yaml").write_text(yaml.safe_dump(rig))
    return path


def save_stationary_policy(directory):
    """Save an ACT policy that holds the start pose. ACT loads faster than a flow policy."""
    model = create_tiny_model(ACT_CONFIG | {"chunk_size": 50}, ["top"])
    model.action_normaliser.mean.copy_(torch.tensor([*START_POSE, 0.1] * 2))
    model.spec = model.spec.model_copy(update={"render_size": (480, 640)})
    model.action_normaliser.std.fill_(0.001)
    save_checkpoint(model, directory / "policy")
    return directory / "policy"


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def record_episode(graph, page, end_button):
    click_button(page, "Record")
    expect(page.locator("#recorder-state")).to_have_text("recording")
    graph.wait_ticks(25)
    click_button(page, end_button)
    expect(page.locator("#recorder-state")).to_have_text("ready")


def test_record_discard_undo_review_and_trim_on_a_fallback_port(browser, tmp_path):
    dataset, rig = tmp_path / "data", write_one_camera_rig(tmp_path)
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied,
        Graph(
            tmp_path, "teleop", rig=rig, dataset=dataset, console=occupied.getsockname()[1]
        ) as graph,
    ):
        url = wait_for_console_url(graph)
        graph.wait_for_mode("teleop")
        assert graph.get_process("console").nice() > psutil.Process().nice()
        frames_topic = f"{graph.namespace}/camera/top/image_raw/compressed"
        assert graph.node.count_subscribers(frames_topic) == 1  # the recorder, until a page opens

        with open_page(browser, url) as page:
            expect(page.locator("#mode")).to_have_text("teleop")
            expect(page.locator(".badge")).to_have_text("live")
            expect(page.locator("#source")).to_contain_text("leader")
            expect(page.locator(".joint-gauge b")).to_have_text([re.compile(r"\d\.\d\d")] * 14)
            record_episode(graph, page, "Keep")
            record_episode(graph, page, "Discard")
            graph.wait_until((dataset / "discarded" / "take_0.h5").exists)
            expect(page.locator("#recorder-count")).to_have_text("1 kept")
            click_button(page, "Undo")
            expect(page.locator("#recorder-count")).to_have_text("2 kept")

            page.get_by_role("link", name="episodes").click()
            expect(page.locator("#list-count")).to_have_text("2 episodes")
            click_button(page, "episode_1")
            expect(page.locator("#viewer .camera span")).to_have_text("0.00 s")
            expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 160)
            for _ in range(5):
                page.keyboard.press("ArrowRight")
            expect(page.locator("#viewer .camera span")).to_have_text("0.10 s")
            click_button(page, "Start here")
            expect(page.locator("#rows .selected")).to_contain_text("trimmed")
            with open_episode(dataset / "episode_1.hdf5") as episode:
                assert episode.rows.start == 5

            graph.send_ctrl_c()
            expect(page.locator("#mode")).to_have_text("parking")
            page.keyboard.press("Escape")  # Stop still works after Ctrl-C
            graph.wait_for_mode("ended", "stopped")
            expect(page.locator("#mode")).to_have_text("No connection")
        graph.wait_for_exit()
        assert "node console" not in graph.output and "Traceback" not in graph.output


def test_take_over_hand_back_and_stop_a_rollout(browser, tmp_path):
    policy, rig = save_stationary_policy(tmp_path), write_one_camera_rig(tmp_path)
    with (
        Graph(tmp_path, "rollout", rig=rig, policy=policy, console=0) as graph,
        open_page(browser, wait_for_console_url(graph)) as page,
    ):
        graph.wait_until(lambda: "mode homing" in graph.output, 120)  # once the policy has loaded
        expect(page.locator("#mode")).to_have_text("policy")
        expect(page.locator(".joint-gauge polyline").first).to_have_attribute(
            "points", re.compile(",")
        )
        expect(page.locator("#metrics")).to_contain_text("inference")
        expect(page.locator("#differences")).to_contain_text("the training frames were 640x480")
        click_button(page, "Take over")
        graph.wait_for_mode("takeover")
        click_button(page, "Hand back")
        graph.wait_for_mode("policy")
        page.locator("#stop").click()
        graph.wait_for_mode("idle", "stopped")
        expect(page.locator("#reason")).to_have_text("stopped")

        click_button(page, "Rig fault")
        page.get_by_role("link", name="trials").click()
        expect(page.locator("#trial-rows .pill").last).to_be_visible()
        page.goto(page.get_by_role("link", name="Bag report").last.evaluate("(link) => link.href"))
        expect(page.locator(".events")).to_contain_text("takeover")
