"""Arms behind Trossen's running `xs_sdk`. Only `sdk` needs ROS and the Interbotix packages."""

from aloha_act.hardware.interbotix.arm import InterbotixArm

__all__ = ["InterbotixArm"]
