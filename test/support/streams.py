"""Feeds a recorder as a rig would."""

import numpy as np
from support.demonstrations import create_frame

from aloha_act.common.images import encode_jpeg
from aloha_act.evaluation.lockstep import create_simulated_rig
from aloha_act.recording.recorder import Recorder
from aloha_act.robot.modes import Mode, ModeStatus
from aloha_act.robot.state import FollowerState

RIG = create_simulated_rig("transfer_cube", ["top"], height=48, width=64)


class Streams:
    """Every value equals its tick. The camera runs at half rate, and its frames arrive late."""

    def __init__(self, directory, images="jpeg", live=False, teleop=True, rig=RIG, prompt=""):
        self.recorder = Recorder(directory, rig, images, teleop, live=live, prompt=prompt)
        self.recorder.on_mode(ModeStatus(Mode.TELEOP if teleop else Mode.IDLE, 0))
        self.tick, self.tick_ns = 2, rig.description.tick_ns

    def feed_ticks(self, tick_count, camera=True, states=True):
        recorder = self.recorder
        for tick in range(self.tick, self.tick + tick_count):
            stamp_ns, joints = (
                tick * self.tick_ns,
                np.full(recorder.description.state_size, float(tick)),
            )
            if states:
                recorder.on_state(FollowerState(stamp_ns, joints, joints, joints, tick))
            recorder.commands.append(stamp_ns, joints + 0.25)
            for stream in recorder.leaders.values():
                stream.append(stamp_ns - 1, joints[:7])
                stream.append(stamp_ns + self.tick_ns // 2, joints[:7] + 0.5)
            if camera and tick % 2 == 0:
                jpeg = encode_jpeg(create_frame((tick - 2) % 60), 95)
                recorder.synchronizer.cameras["top"].append((tick - 2) * self.tick_ns, jpeg)
        self.tick += tick_count

    def record_episode(self, tick_count):
        self.feed_ticks(10 - self.tick % 10)
        self.recorder.start_episode(self.tick * self.tick_ns)
        self.feed_ticks(tick_count)
        return self.recorder
