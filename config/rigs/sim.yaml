# MuJoCo followers, kinematic leaders moved by the scripted operator, and rendered cameras.
simulation:
  task: transfer_cube

followers:
  left: {driver: sim}
  right: {driver: sim}
  rest_pose: [0, -1.7, 1.55, 0, 0.65, 0]

leaders:
  left: {driver: sim}
  right: {driver: sim}
  rest_pose: [0, -1.8, 1.55, 0, 0.8, 0]

cameras:
  top: {driver: sim, view: top, width: 160, height: 120}
  angle: {driver: sim, view: angle, width: 160, height: 120}
  left_wrist: {driver: sim, view: left_wrist, width: 160, height: 120}
  right_wrist: {driver: sim, view: right_wrist, width: 160, height: 120}
