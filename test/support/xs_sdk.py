"""Interbotix's `xs_sdk_sim.py`, either unmodified or extended with servo registers and faults."""

import math
import runpy
import subprocess
import sys
import threading
import time
import uuid
from functools import cache
from pathlib import Path

import rclpy
import xacro
import yaml
from ament_index_python import get_package_prefix, get_package_share_path
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import SetBool

SCRIPT = Path(get_package_prefix("interbotix_xs_sdk")) / "lib/interbotix_xs_sdk/xs_sdk_sim.py"
JOINTS = ["waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper"]
MODES = {"current": 0, "velocity": 1, "position": 3, "linear_position": 3, "pwm": 16}
MODES["current_based_position"] = 5
EEPROM = {"Current_Limit", "Operating_Mode"}


def to_ticks(angle):
    return int(angle * 2048 / math.pi + 2048)


@cache
def load_urdf():
    directory = get_package_share_path("interbotix_xsarm_descriptions") / "urdf"
    return xacro.process_file(str(directory / "aloha_vx300s.urdf.xacro")).toxml()


def create_parameters(directory, arm=None, gripper="linear_position"):
    """Return the node's parameters. The default modes are those of Trossen's ALOHA follower."""
    modes = {"groups": {"arm": arm or {}}, "singles": {"gripper": {"operating_mode": gripper}}}
    (directory / "modes.yaml").write_text(yaml.safe_dump(modes))
    motors = get_package_share_path("interbotix_xsarm_control") / "config/aloha_vx300s.yaml"
    return {
        "motor_configs": str(motors),
        "mode_configs": str(directory / "modes.yaml"),
        "robot_description": load_urdf(),
    }


def create_unique_name():
    """Return a robot name that no real arm has."""
    return f"test_{uuid.uuid4().hex}"


def start_unmodified(directory, name, **modes):
    path = directory / "parameters.yaml"
    path.write_text(
        yaml.safe_dump({"/**": {"ros__parameters": create_parameters(directory, **modes)}})
    )
    remap = ["--ros-args", "-r", f"__ns:=/{name}", "--params-file", path]
    return subprocess.Popen([sys.executable, SCRIPT, *remap])


def start_with_servos(directory, **modes):
    """Start the simulator in this process. Its script has class-level state, so is reloaded."""
    name = create_unique_name()
    overrides = [
        Parameter(key, value=text) for key, text in create_parameters(directory, **modes).items()
    ]

    class NamespacedNode(Node):
        def __init__(self, node_name):
            super().__init__(node_name, namespace=name, parameter_overrides=overrides)

    class Sdk(
        ServoRegistersMixin, runpy.run_path(str(SCRIPT))["InterbotixRobotXS"], NamespacedNode
    ):
        robot_name = name

    if not rclpy.ok():
        rclpy.init(signal_handler_options=rclpy.signals.SignalHandlerOptions.NO)
    return Sdk()


class ServoRegistersMixin:
    """Emulates the real xs_sdk's register access. `log` records every change to a servo."""

    timer_hz = 100.0

    def __init__(self):
        self.log, self.failed_servos, self.ignored_registers = [], set(), set()
        self.velocity_at_torque_enable = {}  # by the last change of mode; 0 is no limit
        self.transform_message = lambda message: message  # may return None, to publish nothing
        self.should_drop_reply = lambda: False
        self.servos = {
            servo: {
                "Model_Number": 1120,  # a follower's XM540
                "Drive_Mode": 0,
                "Torque_Enable": 1,
                "Goal_Position": 2048,
                "Min_Position_Limit": 841 if servo == "shoulder" else 0,
                "Max_Position_Limit": 4095,
                "Current_Limit": 200,
                "Goal_Current": 200,
                "Present_Temperature": 35,
            }
            for servo in [*JOINTS, "shoulder_shadow", "elbow_shadow"]
        }
        super().__init__()
        self.set_position(self.joint_states.position[:7])
        self.log.clear()
        self._publish, self.pub_joint_states.publish = (
            self.pub_joint_states.publish,
            self._publish_joint_state,
        )
        self.create_service(SetBool, "gravity_compensation_enable", self._on_gravity_compensation)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self)
        self._thread = threading.Thread(target=self._executor.spin)
        self._thread.start()

    def stop(self):
        self._executor.shutdown()
        self._thread.join()
        self.destroy_node()

    def set_position(self, angles, goals=None):
        for index, joint in enumerate(JOINTS):
            self.joint_states.position[index] = angles[index]
            self.servos[joint]["Goal_Position"] = to_ticks((goals or angles)[index])

    def set_joint_torque(self, joint, enabled):
        for servo in {joint, f"{joint}_shadow"} & set(self.servos) - self.failed_servos:
            self.servos[servo]["Torque_Enable"] = int(enabled)

    def set_hardware_error(self, servo):
        self.failed_servos.add(servo)
        self.servos[servo]["Torque_Enable"] = 0

    def get_torque_enabled(self):
        return [self.servos[joint]["Torque_Enable"] for joint in JOINTS]

    def get_events(self, kind):
        return [event[1:] for event in self.log if event[0] == kind]

    def _get_joint_names(self, request):
        grouped = request.cmd_type == "group"
        return self.group_map[request.name]["joint_names"] if grouped else [request.name]

    def _publish_joint_state(self, state):
        message = type(state)(header=state.header, name=state.name, position=list(state.position))
        message.velocity, message.effort = [0.5] * 9, [120.0] * 9
        if message := self.transform_message(message):
            self._publish(message)

    def _on_gravity_compensation(self, request, response):
        self.log.append(("gravity", request.data))
        arm, gripper = ("current",) * 2 if request.data else ("position", "current_based_position")
        self.robot_set_operating_modes("group", "arm", arm, "velocity", 0, 0)
        self.robot_set_operating_modes("single", "gripper", gripper, "velocity", 0, 0)
        self.set_joint_torque("gripper", not request.data)
        response.success = True
        return response

    def robot_set_joint_operating_mode(self, name, mode, *profile):
        super().robot_set_joint_operating_mode(name, mode, *profile)
        self.log.append(("mode", name, mode))
        if "Operating_Mode" not in self.ignored_registers:
            self.servos[name]["Operating_Mode"] = MODES[mode]
        self.velocity_at_torque_enable[name] = self.motor_map[name]["profile_velocity"]
        self.set_joint_torque(name, True)

    def robot_write_commands(self, name, commands):
        self.log.append(("goal", list(commands), self.get_torque_enabled(), time.monotonic()))
        for joint, angle in zip(self.group_map[name]["joint_names"], commands, strict=True):
            self.servos[joint]["Goal_Position"] = to_ticks(angle)
            if self.servos[joint]["Torque_Enable"]:
                self.robot_write_joint_command(joint, angle)

    def robot_srv_torque_enable(self, request, response):
        for joint in self._get_joint_names(request):
            time.sleep(0.01)
            self.log.append(("torque", joint, request.enable, self.servos[joint]["Goal_Position"]))
            self.set_joint_torque(joint, request.enable)
        return response

    def robot_srv_reboot_motors(self, request, response):
        for servo in self._get_joint_names(request):
            self.log.append(("reboot", servo))
            self.failed_servos.discard(servo)
            self.servos[servo]["Torque_Enable"] = int(request.enable)
        return response

    def robot_srv_set_motor_registers(self, request, response):
        for name in self._get_joint_names(request):
            self.log.append(("write", name, request.reg, request.value))
            servo = self.servos[name]
            locked = request.reg in EEPROM and servo["Torque_Enable"]
            limits = range(servo["Min_Position_Limit"], servo["Max_Position_Limit"] + 1)
            is_rejected = request.reg == "Goal_Position" and request.value not in limits
            if not (locked or is_rejected or request.reg in self.ignored_registers):
                servo[request.reg] = request.value
        return super().robot_srv_set_motor_registers(request, response)

    def robot_srv_get_motor_registers(self, request, response):
        for servo in self._get_joint_names(request):
            if servo in self.failed_servos or self.should_drop_reply():
                break
            if request.reg.startswith("Profile"):
                response.values.append(self.motor_map[servo][request.reg.lower()])
            elif request.reg == "Present_Position":
                response.values.append(to_ticks(self.joint_states.position[JOINTS.index(servo)]))
            else:
                response.values.append(self.servos[servo][request.reg])
        return response
