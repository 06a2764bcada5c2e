# The original ALOHA, with four webcams. Copy it by running `aloha-act calibrate --out`: gripper
# ranges differ from build to build, and these are only the published ones.
followers:
  left:
    driver: dynamixel
    port: /dev/ttyDXL_puppet_left
    gripper: {closed: -0.6213, open: 1.4910}
  right:
    driver: dynamixel
    port: /dev/ttyDXL_puppet_right
    gripper: {closed: -0.6213, open: 1.4910}
  rest_pose: [0, -1.7, 1.55, 0.12, 0.65, 0]  # rad; torque is disabled here

leaders:
  left:
    driver: dynamixel
    port: /dev/ttyDXL_master_left
    gripper: {closed: -0.6842, open: 0.3083}
  right:
    driver: dynamixel
    port: /dev/ttyDXL_master_right
    gripper: {closed: -0.6842, open: 0.3083}
  rest_pose: [0, -1.8, 1.55, 0, 0.8, 0]

# Raise fps to 60 if `v4l2-ctl --list-formats-ext` shows that rate at 640x480.
cameras:
  cam_high: {driver: v4l2, device: /dev/CAM_HIGH, fps: 30, focus: 5}
  cam_low: {driver: v4l2, device: /dev/CAM_LOW, fps: 30, focus: 35}
  cam_left_wrist: {driver: v4l2, device: /dev/CAM_LEFT_WRIST, fps: 30, focus: 40}
  cam_right_wrist: {driver: v4l2, device: /dev/CAM_RIGHT_WRIST, fps: 30, focus: 40}

# The constants of the original ALOHA software, for policies trained on its recordings.
legacy_gripper:
  horn_radius: 0.022
  link_length: 0.036
  finger: {closed: 0.01844, open: 0.05800}
  servo: {closed: -0.6213, open: 1.4910}
