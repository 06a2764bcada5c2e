<?xml version="1.0"?>
<!-- Trossen's published dimensions (m) and limits (deg) of the ViperX 300, with ALOHA's fingers. -->
<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:property name="viperx_300" value="${dict(
    base=0.079, turret=0.04805, upper_arm=0.3, elbow_offset=0.05955, upper_forearm=0.2,
    lower_forearm=0.1, wrist=0.069744, palm=0.0687, fingertip=0.0687 + finger_length,
    finger=[0.021, 0.057], shoulder=[-106, 72], elbow=[-101, 92], wrist_angle=[-107, 128])}"/>

  <!-- The collision shapes, which enclose each link's convex hull. Those of `fingertip`
       enclose both fingers at every opening, and scale with `finger_length`. -->
  <xacro:property name="scale" value="${finger_length / 0.085}"/>
  <xacro:property name="growth" value="${max(scale, 1)}"/>
  <xacro:property name="viperx_300_shapes" value="${dict(
    base=[('-0.048 0 0.022', '0.3 0.204 0.044'), ('-0.056 0 0.0615', '0.277 0.165 0.035')],
    waist=[
      (1, (0, 0, 0.002, 0.064), (0, 0, 0.002, 0.064)),
      (2, (0, -0.028, 0.036, 0.038), (0, 0.028, 0.036, 0.038))],
    shoulder=[
      (8, (0, -0.028, 0.015, 0.037), (0.029, -0.024, 0.29, 0.06)),
      (8, (0, 0.028, 0.015, 0.037), (0.029, 0.024, 0.29, 0.06))],
    elbow=[(6, (0.015, 0, 0, 0.058), (0.185, 0, 0, 0.035))],
    forearm_roll=[(4, (0.01, 0.013, 0, 0.046), (0.097, -0.001, 0, 0.037))],
    wrist_angle=[(3, (0.008, 0, 0, 0.034), (0.055, 0, 0.007, 0.042))],
    wrist_rotate=[
      (1, (0.018, 0, 0.007, 0.04), (0.018, 0, 0.007, 0.04)),
      (2, (0.05, 0, -0.014, 0.034), (0.05, 0, 0.014, 0.034))],
    wrist_rotate_rail=[
      (2, (0.048, -0.029, 0, 0.044), (0.052, -0.056, 0, 0.042)),
      (2, (0.048, 0.029, 0, 0.044), (0.052, 0.056, 0, 0.042))],
    fingertip=[
      (4, (-0.072 * scale, -0.042, 0, 0.038 * growth), (-0.072 * scale, 0.042, 0, 0.038 * growth)),
      (4, (-0.036 * scale, -0.038, 0, 0.0255 * growth), (-0.036 * scale, 0.038, 0, 0.0255 * growth)),
      (5, (-0.011 * scale, -0.035, 0, 0.015 * growth), (-0.011 * scale, 0.035, 0, 0.015 * growth))])}"/>
</robot>
