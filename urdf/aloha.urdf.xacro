<?xml version="1.0"?>
<!-- The rig's followers and leaders: the one source of joint limits and kinematics. The table top
     is z = 0. The arguments come from the rig file and its arm models, and default to ALOHA's. -->
<robot name="aloha" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:arg name="sides" default="left right"/>
  <xacro:arg name="left_xyz" default="-0.469 0.5 0"/>
  <xacro:arg name="left_yaw" default="0"/>
  <xacro:arg name="right_xyz" default="0.469 0.5 0"/>
  <xacro:arg name="right_yaw" default="3.141592653589793"/>
  <xacro:arg name="finger_length" default="0.085"/>
  <xacro:arg name="follower_file" default="viperx_300.xacro"/>
  <xacro:arg name="follower_macro" default="arm"/>
  <xacro:arg name="follower_dimensions" default="viperx_300"/>
  <xacro:arg name="follower_shapes" default="viperx_300_shapes"/>
  <xacro:arg name="leader_file" default="widowx_250.xacro"/>
  <xacro:arg name="leader_macro" default="arm"/>
  <xacro:arg name="leader_dimensions" default="widowx_250"/>

  <xacro:property name="sides" value="${'$(arg sides)'.split()}"/>
  <xacro:property name="finger_length" value="$(arg finger_length)"/>
  <xacro:property name="no_shapes" value="${dict()}"/>
  <xacro:include filename="arm.urdf.xacro"/>
  <xacro:include filename="$(arg follower_file)"/>
  <xacro:include filename="$(arg leader_file)"/>

  <material name="arm"><color rgba="0.45 0.47 0.5 1"/></material>
  <link name="world"/>

  <xacro:macro name="follower" params="side xyz yaw">
    <xacro:if value="${side in sides}">
      <xacro:call macro="$(arg follower_macro)" prefix="${side}" xyz="${xyz}" yaw="${yaw}"
                  model="${$(arg follower_dimensions)}" shapes="${$(arg follower_shapes)}"/>
    </xacro:if>
  </xacro:macro>
  <xacro:macro name="leader" params="side xyz yaw">
    <xacro:if value="${side in sides}">
      <xacro:call macro="$(arg leader_macro)" prefix="leader_${side}" xyz="${xyz}" yaw="${yaw}"
                  model="${$(arg leader_dimensions)}" shapes="${no_shapes}"/>
    </xacro:if>
  </xacro:macro>

  <xacro:follower side="left" xyz="$(arg left_xyz)" yaw="$(arg left_yaw)"/>
  <xacro:follower side="right" xyz="$(arg right_xyz)" yaw="$(arg right_yaw)"/>

  <!-- The leaders' base poses only affect the viewer. -->
  <xacro:leader side="left" xyz="-0.469 -0.3 0" yaw="0"/>
  <xacro:leader side="right" xyz="0.469 -0.3 0" yaw="${pi}"/>
</robot>
