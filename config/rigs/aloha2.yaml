# ALOHA 2, or Trossen's Stationary kit. Copy it by running `aloha-act calibrate --out`: gripper
# ranges differ from build to build, and these are only the published ones.
followers:
  left:
    driver: dynamixel
    port: /dev/ttyDXL_follower_left
    gripper: {closed: 0.6197, open: 1.6214}
  right:
    driver: dynamixel
    port: /dev/ttyDXL_follower_right
    gripper: {closed: 0.6197, open: 1.6214}
  # rad; torque is disabled here. The pose nearest to Trossen's sleep pose within the joint limits.
  rest_pose: [0, -1.84, 1.6, 0, -1.69, 0]

leaders:
  left:
    driver: dynamixel
    port: /dev/ttyDXL_leader_left
    gripper: {closed: -0.0552, open: 0.8298}
  right:
    driver: dynamixel
    port: /dev/ttyDXL_leader_right
    gripper: {closed: -0.0552, open: 0.8298}
  rest_pose: [0, -1.88, 1.6, 0, -1.6, 0]

# From the ALOHA 2 model in MuJoCo Menagerie, in metres. The origin is the centre of the table top.
geometry:
  bases:
    left: {xyz: [-0.469, -0.019, 0.02], yaw: 0}
    right: {xyz: [0.469, -0.019, 0.02], yaw: 3.14159}
  finger_length: 0.077

safety:
  table_height: -0.03  # m above the bases, which stand 0.02 above the table; allows a firm touch

# Fill in the serial numbers, which `aloha-act doctor` lists, and suit the exposure to your light.
cameras:
  cam_high: {driver: realsense, serial: SERIAL_OF_CAM_HIGH, exposure_ms: 15}
  cam_low: {driver: realsense, serial: SERIAL_OF_CAM_LOW, exposure_ms: 15}
  cam_left_wrist: {driver: realsense, serial: SERIAL_OF_CAM_LEFT_WRIST, exposure_ms: 15}
  cam_right_wrist: {driver: realsense, serial: SERIAL_OF_CAM_RIGHT_WRIST, exposure_ms: 15}

# The constants of the main branch of Trossen's ALOHA software, for policies trained on its
# recordings. Its finger range does not fit its linkage, so they run from -0.08 to 1.33.
legacy_gripper:
  horn_radius: 0.0275
  link_length: 0.035
  finger: {closed: 0.0440, open: 0.0579}
  servo: {closed: 0.6197, open: 1.6214}
