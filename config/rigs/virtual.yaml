# The simulated rig behind four virtual servo buses, driven by the real Dynamixel driver.
# The ports are names inside a temporary directory that each run creates.
simulation:
  virtual_buses: true

# The buses share the processor with the physics, so they get longer to reply than servos need.
followers:
  left:
    driver: dynamixel
    port: follower_left
    gripper: {closed: -0.6213, open: 1.4910}
    reply_timeout: 0.015
  right:
    driver: dynamixel
    port: follower_right
    gripper: {closed: -0.6213, open: 1.4910}
    reply_timeout: 0.015
  rest_pose: [0, -1.7, 1.55, 0, 0.65, 0]

leaders:
  left:
    driver: dynamixel
    port: leader_left
    gripper: {closed: -0.6842, open: 0.3083}
    reply_timeout: 0.015
  right:
    driver: dynamixel
    port: leader_right
    gripper: {closed: -0.6842, open: 0.3083}
    reply_timeout: 0.015
  rest_pose: [0, -1.8, 1.55, 0, 0.8, 0]

cameras:
  top: {driver: sim, view: top, width: 160, height: 120}
  angle: {driver: sim, view: angle, width: 160, height: 120}
  left_wrist: {driver: sim, view: left_wrist, width: 160, height: 120}
  right_wrist: {driver: sim, view: right_wrist, width: 160, height: 120}
