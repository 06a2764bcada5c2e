import os
import secrets

import pytest


@pytest.fixture
def node():
    import rclpy  # here, so that the tests in bags/ run without ROS
    from rclpy.signals import SignalHandlerOptions

    from aloha_act.ros.network import get_network_environment

    os.environ.update(get_network_environment())
    rclpy.init(context=(context := rclpy.Context()), signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("reader", namespace=f"/test_{secrets.token_hex(4)}", context=context)
    yield node
    node.destroy_node()
    context.shutdown()
