# Interbotix ViperX 300 with six joints: ALOHA's follower.
joints: [waist, shoulder, elbow, forearm_roll, wrist_angle, wrist_rotate, gripper]
start_pose: [0, -0.96, 1.16, 0, -0.3, 0]  # rad; where ALOHA's episodes begin

urdf:
  file: viperx_300.xacro
  macro: arm
  dimensions: viperx_300
  collision_shapes: viperx_300_shapes

# By servo ID. Positions are in encoder ticks. A joint's second servo is its shadow.
servos:
  1: {joint: waist, models: [XM540-W270]}
  2: {joint: shoulder, models: [XM540-W270], reverse: true, min_position: 841, max_position: 2867}
  3: {joint: shoulder, models: [XM540-W270], min_position: 841, max_position: 2867}
  4: {joint: elbow, models: [XM540-W270], reverse: true, min_position: 898, max_position: 3094}
  5: {joint: elbow, models: [XM540-W270], min_position: 898, max_position: 3094}
  6: {joint: forearm_roll, models: [XM540-W270]}
  7: {joint: wrist_angle, models: [XM540-W270], reverse: true, min_position: 830, max_position: 3504}
  8: {joint: wrist_rotate, models: [XM430-W350]}
  9: {joint: gripper, models: [XM430-W350]}
