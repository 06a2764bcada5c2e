"""The connection to a running `xs_sdk`: Interbotix's own client, with a timeout on every wait."""

import threading
import time
from typing import Any, Literal

import rclpy
from interbotix_common_modules.common_robot.robot import InterbotixRobotNode
from interbotix_xs_modules.xs_robot.core import InterbotixRobotXSCore
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import LoggingSeverity
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import SetBool

from aloha_act.robot.faults import DeviceError
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import InterbotixSettings

ATTACH_TIMEOUT_S = 10.0
CALL_TIMEOUT_S = 2.0  # the slowest call, a reboot, takes 1 s


class _TimeoutNode(InterbotixRobotNode):
    """Adds timeouts to the client, which waits only through its node, and otherwise forever."""

    def create_client(self, *args: Any, **kwargs: Any) -> Any:
        client = super().create_client(*args, **kwargs)
        if not client.wait_for_service(ATTACH_TIMEOUT_S):
            raise DeviceError(
                f"nothing serves {client.srv_name}: start Trossen's nodes first, on this machine "
                "and in this ROS_DOMAIN_ID, and check robot_name"
            )
        return client

    def wait_until_future_complete(self, future: Any) -> None:
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        if not done.wait(CALL_TIMEOUT_S):
            future.cancel()
            raise DeviceError("xs_sdk does not answer")


class XsSdk:
    """The calls of `core` block for a round trip, so they stay off the control loop."""

    def __init__(self, settings: InterbotixSettings) -> None:
        if not rclpy.ok():
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        self._node = _TimeoutNode(
            f"aloha_act_{settings.robot_name}",
            use_global_arguments=False,  # the host process's name and remappings are not ours
            start_parameter_services=False,
        )
        try:
            self._connect_core(settings)
        except DeviceError:
            self._node.destroy_node()
            raise
        self.is_simulated = not self.core.joint_states.effort  # xs_sdk always publishes efforts
        if self.is_simulated:
            self._node.get_logger().warning(f"{settings.robot_name} is xs_sdk_sim, not an arm")
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._spin_thread = threading.Thread(target=self._executor.spin, daemon=True)
        self._spin_thread.start()

    def send_goals(self, group: Literal["all", "arm"], angles: Float64Array) -> None:
        """Send `angles` (rad) in one sync write. A single-joint command stalls xs_sdk for 10 ms."""
        self.core.robot_write_commands(group, angles.tolist())

    def set_gravity_compensation(self, enable: bool) -> None:
        future = self._compensation_client.call_async(SetBool.Request(data=enable))
        try:
            self._node.wait_until_future_complete(future)
        except DeviceError:
            raise DeviceError("the gravity compensation node does not answer") from None

    def close(self) -> None:
        self._executor.shutdown()
        self._spin_thread.join()
        self._node.destroy_node()

    def _connect_core(self, settings: InterbotixSettings) -> None:
        def raise_timeout() -> None:
            raise DeviceError(f"nothing publishes /{settings.robot_name}/joint_states")

        # The constructor spins the node until a joint state arrives, or this timer fires.
        timer = self._node.create_timer(ATTACH_TIMEOUT_S, raise_timeout)
        self.core = InterbotixRobotXSCore(
            settings.robot_model,
            settings.robot_name,
            logging_level=LoggingSeverity.WARN,
            node_name=self._node.get_name(),
            node=self._node,
        )
        self._node.destroy_timer(timer)
        deadline = time.monotonic() + ATTACH_TIMEOUT_S
        while not self.core.pub_group.get_subscription_count():  # goals before this are lost
            if time.monotonic() > deadline:
                raise DeviceError(f"nothing subscribes to {self.core.pub_group.topic_name}")
            time.sleep(0.01)
        if settings.gravity_compensation:
            service = f"/{settings.robot_name}/gravity_compensation_enable"
            self._compensation_client = self._node.create_client(SetBool, service)
