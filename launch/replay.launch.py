"""`ros2 launch aloha_act replay.launch.py --show-args` lists the arguments."""

from aloha_act.bringup.ros_launch import create_launch_description


def generate_launch_description():
    return create_launch_description("replay")
