"""The node and device failures that the soak injects, in an order determined by its seed."""

from dataclasses import dataclass, field

from aloha_act.bringup.restart_policy import MAX_RESTARTS

FOLLOWERS, LEADERS = ("follower_left", "follower_right"), ("leader_left", "leader_right")
ARMS = FOLLOWERS + LEADERS
CAMERAS = ("camera_top", "camera_angle", "camera_left_wrist", "camera_right_wrist")
SERVOS = ("waist", "shoulder", "elbow_shadow", "wrist_angle", "gripper")


@dataclass(frozen=True)
class Disturbance:
    kind: str  # on a node, "kill" or "freeze"; on an arm, "glitch" or "failure", which must stop it
    target: str
    duration_s: float = 0
    faults: dict = field(default_factory=dict)


def sample_node_disturbances(random, is_teleop):
    main_node = "recorder" if is_teleop else "policy"
    other_nodes = ["operator", "console", *([] if is_teleop else ["recorder", "trials", "bag"])]
    kill_targets = [main_node, *map(random.choice, (LEADERS, CAMERAS, other_nodes))]
    freeze_targets = [random.choice(CAMERAS), random.choice(["follower", main_node, *LEADERS])]
    return [
        *(Disturbance("kill", node) for node in kill_targets),
        *(Disturbance("freeze", node, random.uniform(0.1, 3)) for node in freeze_targets),
    ]


def sample_arm_disturbances(random):
    bus_error = random.choice(["packet_loss", "corrupt_replies", "late_replies"])
    bus_noise = {bus_error: random.uniform(0.02, 0.3)}
    servo_faults = [{fault: random.choice(SERVOS)} for fault in ("missing", "hot", "overload")]
    cases = [
        ("glitch", ARMS, bus_noise),
        ("glitch", LEADERS, {"elbow_out_of_range": True}),
        *(("failure", ARMS, faults) for faults in ({"unplugged": True}, *servo_faults)),
    ]
    return [
        Disturbance(kind, random.choice(arms), random.uniform(2, 4), faults)
        for kind, arms, faults in cases
    ]


def generate_disturbances(random, is_teleop):
    """Yield shuffled batches without end, alternating between an arm and a node."""
    killed_nodes = []
    while True:
        on_nodes = sample_node_disturbances(random, is_teleop)
        on_arms = sample_arm_disturbances(random)
        random.shuffle(on_nodes)
        random.shuffle(on_arms)
        for on_arm, on_node in zip(on_arms, on_nodes, strict=True):
            yield on_arm
            if on_node.kind == "kill":
                killed_nodes.append(on_node.target)
            if killed_nodes.count(on_node.target) <= MAX_RESTARTS:  # one more would end the graph
                yield on_node
