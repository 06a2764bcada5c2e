"""Restricts the middleware to localhost, and allows one graph per namespace."""

import os
import socket
from importlib.metadata import version

from aloha_act.common.filesystem import get_share_directory
from aloha_act.common.process import acquire_name_lock

LAN_VARIABLE = "ALOHA_ACT_LAN"
KILTED_RCLPY_VERSION = 9  # the first major version that comes with Fast DDS 3


def get_network_environment() -> dict[str, str]:
    """Return the environment variables that restrict a process to localhost.

    ROS's own localhost setting is no access control: it still listens on every interface.
    Only a Fast DDS profile closes those ports, so these select Fast DDS and only that profile.
    """
    profiles = get_share_directory() / "config" / "dds"
    has_fast_dds_3 = int(version("rclpy").split(".")[0]) >= KILTED_RCLPY_VERSION
    return {
        "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
        "FASTDDS_DEFAULT_PROFILES_FILE": str(profiles / "fastdds3.xml") if has_fast_dds_3 else "",
        "FASTRTPS_DEFAULT_PROFILES_FILE": "" if has_fast_dds_3 else str(profiles / "fastdds2.xml"),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
        "ROS_LOCALHOST_ONLY": "",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
    }


def configure_network() -> None:
    """Restrict this process to localhost, unless ALOHA_ACT_LAN=1 keeps the user's ROS settings."""
    if os.environ.get(LAN_VARIABLE) != "1":
        os.environ.update(get_network_environment())


def acquire_namespace_lock(namespace: str) -> socket.socket:
    """Lock `namespace` until the returned socket is closed, since services carry no run id."""
    return acquire_name_lock(
        namespace, f"a graph already runs under {namespace}; choose another namespace:="
    )
