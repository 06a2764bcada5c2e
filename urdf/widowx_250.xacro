<?xml version="1.0"?>
<!-- Trossen's published dimensions (m) and limits (deg) of the WidowX 250. -->
<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:property name="widowx_250" value="${dict(
    base=0.072, turret=0.03865, upper_arm=0.25, elbow_offset=0.04975, upper_forearm=0.175,
    lower_forearm=0.075, wrist=0.065, palm=0.066, fingertip=0.093575, finger=[0.015, 0.037],
    shoulder=[-108, 114], elbow=[-123, 92], wrist_angle=[-100, 123])}"/>
</robot>
