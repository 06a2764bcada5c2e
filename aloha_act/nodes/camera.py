"""One camera: encodes each frame once, and stamps it with its capture time."""

import threading
from functools import partial

import cv2
import numpy as np

from aloha_act.common.clock import to_ns
from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.common.images import Image, encode_jpeg
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import JointStateMessage
from aloha_act.protocol.node_settings import CameraNodeSettings
from aloha_act.robot.cameras import SimCameraSettings
from aloha_act.ros import messages
from aloha_act.ros.node import RigNode
from aloha_act.ros.process import run_node
from aloha_act.ros.subscription_poller import SubscriptionPoller

REPORT_PERIOD_NS = to_ns(0.1)


class CameraNode(RigNode[CameraNodeSettings]):
    def __init__(self) -> None:
        super().__init__("camera", CameraNodeSettings)
        name = self.settings.camera
        if name not in self.rig.cameras:
            raise UserError(format_invalid_choice("camera", name, self.rig.cameras))
        cv2.setNumThreads(1)
        self.camera = self.rig.cameras[name]
        self._publish_frame = self.create_stamped_publisher(topics.get_camera_topic(name))
        is_rendered = isinstance(self.camera, SimCameraSettings)
        self._source = RenderedSource(self) if is_rendered else DeviceSource(self)

    def publish_image(self, image: Image, stamp_ns: int) -> None:
        self._publish_frame(
            messages.encode_compressed_image(encode_jpeg(image, self.camera.jpeg_quality)), stamp_ns
        )

    def close(self) -> int:
        self._source.close()
        return 0


class RenderedSource:
    """Renders the published simulation state, so that rendering never delays control."""

    def __init__(self, node: CameraNode) -> None:
        from aloha_act.sim.renderer import Renderer

        camera, simulation = node.camera, node.rig.simulation
        assert isinstance(camera, SimCameraSettings) and simulation
        self._node, self._view = node, camera.view
        self._create_renderer = partial(
            Renderer, simulation.task, camera.look, camera.height, camera.width
        )
        self._period_ticks = camera.get_period_ticks(node.rig.rate_hz)
        # Cameras render on different ticks, to spread the load.
        self._phase_ticks = list(node.rig.cameras).index(node.settings.camera)
        self._last_frame_index = 0
        self._state_poller = SubscriptionPoller(node)
        self._state_poller.subscribe_topic(topics.SIM_STATE, node.filter_by_run(self._on_state))
        node.add_background_task(self._render_forever)

    def _render_forever(self) -> None:
        self._renderer = self._create_renderer()  # an OpenGL context belongs to one thread
        while True:
            self._state_poller.wait_for_message()
            self._state_poller.dispatch_messages()

    def _on_state(self, message: JointStateMessage) -> None:
        stamp_ns = decoding.get_stamp_ns(message)
        tick = self._node.description.get_tick(stamp_ns)
        frame_index = (tick + self._phase_ticks) // self._period_ticks
        if frame_index > self._last_frame_index:
            self._last_frame_index = frame_index
            image = self._renderer.render(np.array(message.position), self._view)
            self._node.publish_image(image, stamp_ns)

    def close(self) -> None:
        """Do nothing: the OpenGL context ends with its thread."""


class DeviceSource:
    """Reads a camera device on a dedicated thread."""

    def __init__(self, node: CameraNode) -> None:
        from aloha_act.hardware.cameras import CameraFeed, open_camera

        self._node = node
        self._feed = CameraFeed(node.camera, open_camera)
        self._fault_code = self._feed.fault and self._feed.fault.code
        self._is_running = True
        self._thread = threading.Thread(target=self._capture_frames)
        self._thread.start()
        node.create_periodic_task(REPORT_PERIOD_NS, self._report_state)

    def _capture_frames(self) -> None:
        while self._is_running:
            if frame := self._feed.read(self._node.now_ns()):
                monotonic_ns, image = frame
                self._node.publish_image(image, monotonic_ns + self._node.run_clock.offset_ns)

    def _report_state(self, now_ns: int) -> None:
        if not self._thread.is_alive():
            raise RuntimeError(
                f"the capture thread of camera '{self._node.settings.camera}' exited"
            )
        name, fault = f"camera {self._node.settings.camera}", self._feed.fault
        if (code := fault and fault.code) != self._fault_code:
            if fault:
                self._node.log.warning(f"{name}: {fault}")
            else:
                self._node.log.info(f"{name}: streaming")
        self._fault_code = code
        self._node.publish_diagnostics(name, fault, lambda: {"rate_hz": round(self._feed.rate, 1)})

    def close(self) -> None:
        self._is_running = False
        self._thread.join()
        self._feed.close()


def main() -> None:
    run_node(CameraNode)
