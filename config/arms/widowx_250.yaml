# Interbotix WidowX 250 with six joints: ALOHA's leader.
joints: [waist, shoulder, elbow, forearm_roll, wrist_angle, wrist_rotate, gripper]
start_pose: [0, -0.96, 1.16, 0, -0.3, 0]  # rad; where ALOHA's episodes begin

urdf:
  file: widowx_250.xacro
  macro: arm
  dimensions: widowx_250

# By servo ID. Positions are in encoder ticks. A joint's second servo is its shadow.
servos:
  1: {joint: waist, models: [XM430-W350]}
  2: {joint: shoulder, models: [XM430-W350], min_position: 819, max_position: 3345}
  3: {joint: shoulder, models: [XM430-W350], reverse: true, min_position: 819, max_position: 3345}
  4: {joint: elbow, models: [XM430-W350], min_position: 648, max_position: 3094}
  5: {joint: elbow, models: [XM430-W350], reverse: true, min_position: 648, max_position: 3094}
  6: {joint: forearm_roll, models: [XM430-W350]}
  7: {joint: wrist_angle, models: [XM430-W350], reverse: true, min_position: 910, max_position: 3447}
  # The last two vary by kit.
  8: {joint: wrist_rotate, models: [XL430-W250, XC430-W150, XM430-W350]}
  9: {joint: gripper, models: [XL430-W250, XC430-W150, XM430-W350]}
