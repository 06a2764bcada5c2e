<?xml version="1.0"?>
<!-- One six-joint Interbotix X-series arm. `model` holds its dimensions (m) and limits (deg),
     and `shapes` the collision shapes of each link. -->
<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="block" params="x y z size">
    <visual>
      <origin xyz="${x} ${y} ${z}"/>
      <geometry><box size="${size}"/></geometry>
      <material name="arm"/>
    </visual>
  </xacro:macro>

  <!-- A row is (count, first, last): evenly spaced spheres, each given as (x, y, z, radius).
       The collision guard reads `kind` from the name: link, finger or rail. -->
  <xacro:macro name="sphere_row" params="count first last kind index:=0">
    <xacro:property name="u" value="${index / max(count - 1, 1)}"/>
    <xacro:property name="v" value="${1 - u}"/>
    <collision name="${kind}">
      <origin xyz="${v * first[0] + u * last[0]} ${v * first[1] + u * last[1]} ${v * first[2] + u * last[2]}"/>
      <geometry><sphere radius="${v * first[3] + u * last[3]}"/></geometry>
    </collision>
    <xacro:if value="${count > index + 1}">
      <xacro:sphere_row count="${count}" first="${first}" last="${last}" kind="${kind}" index="${index + 1}"/>
    </xacro:if>
  </xacro:macro>

  <xacro:macro name="sphere_rows" params="rows kind">
    <xacro:if value="${len(rows)}">
      <xacro:sphere_row count="${rows[0][0]}" first="${rows[0][1]}" last="${rows[0][2]}" kind="${kind}"/>
      <xacro:sphere_rows rows="${rows[1:]}" kind="${kind}"/>
    </xacro:if>
  </xacro:macro>

  <!-- A box is (xyz, size). -->
  <xacro:macro name="boxes" params="boxes">
    <xacro:if value="${len(boxes)}">
      <collision>
        <origin xyz="${boxes[0][0]}"/>
        <geometry><box size="${boxes[0][1]}"/></geometry>
      </collision>
      <xacro:boxes boxes="${boxes[1:]}"/>
    </xacro:if>
  </xacro:macro>

  <xacro:macro name="revolute_joint" params="prefix name parent xyz axis limits effort shapes:=^ **visuals">
    <joint name="${prefix}_${name}" type="revolute">
      <parent link="${prefix}_${parent}_link"/>
      <child link="${prefix}_${name}_link"/>
      <origin xyz="${xyz}"/>
      <axis xyz="${axis}"/>
      <limit lower="${max(radians(limits[0]), -3.14158)}" upper="${min(radians(limits[1]), 3.14158)}"
             effort="${effort}" velocity="${pi}"/>
    </joint>
    <link name="${prefix}_${name}_link">
      <xacro:insert_block name="visuals"/>
      <xacro:sphere_rows rows="${shapes.get(name, [])}" kind="link"/>
      <xacro:sphere_rows rows="${shapes.get(name + '_rail', [])}" kind="rail"/>
    </link>
  </xacro:macro>

  <xacro:macro name="finger" params="prefix name sign model">
    <joint name="${prefix}_${name}_finger" type="prismatic">
      <parent link="${prefix}_wrist_rotate_link"/>
      <child link="${prefix}_${name}_finger_link"/>
      <origin xyz="${model['palm']} 0 0"/>
      <axis xyz="0 ${sign} 0"/>
      <limit lower="${model['finger'][0]}" upper="${model['finger'][1]}" effort="5" velocity="1"/>
      <mimic joint="${prefix}_gripper" offset="${model['finger'][0]}"
             multiplier="${model['finger'][1] - model['finger'][0]}"/>
    </joint>
    <link name="${prefix}_${name}_finger_link">
      <xacro:property name="length" value="${model['fingertip'] - model['palm']}"/>
      <xacro:block x="${length / 2}" y="${-0.012 * sign}" z="0" size="${length} 0.01 0.02"/>
    </link>
  </xacro:macro>

  <xacro:macro name="arm" params="prefix model shapes xyz yaw">
    <joint name="${prefix}_mount" type="fixed">
      <parent link="world"/>
      <child link="${prefix}_base_link"/>
      <origin xyz="${xyz}" rpy="0 0 ${yaw}"/>
    </joint>
    <link name="${prefix}_base_link">
      <xacro:block x="0" y="0" z="${model['base'] / 2}" size="0.2 0.2 ${model['base']}"/>
      <xacro:boxes boxes="${shapes.get('base', [])}"/>
    </link>

    <xacro:revolute_joint prefix="${prefix}" name="waist" parent="base" xyz="0 0 ${model['base']}"
                          axis="0 0 1" limits="${[-180, 180]}" effort="10">
      <visuals><xacro:block x="0" y="0" z="0.035" size="0.06 0.1 0.07"/></visuals>
    </xacro:revolute_joint>
    <xacro:revolute_joint prefix="${prefix}" name="shoulder" parent="waist" xyz="0 0 ${model['turret']}"
                          axis="0 1 0" limits="${model['shoulder']}" effort="20">
      <visuals>
        <xacro:block x="0" y="0" z="${model['upper_arm'] / 2}" size="0.03 0.04 ${model['upper_arm']}"/>
        <xacro:block x="${model['elbow_offset'] / 2}" y="0" z="${model['upper_arm']}"
                     size="${model['elbow_offset'] + 0.03} 0.08 0.04"/>
      </visuals>
    </xacro:revolute_joint>
    <xacro:revolute_joint prefix="${prefix}" name="elbow" parent="shoulder"
                          xyz="${model['elbow_offset']} 0 ${model['upper_arm']}"
                          axis="0 1 0" limits="${model['elbow']}" effort="15">
      <visuals><xacro:block x="${model['upper_forearm'] / 2}" y="0" z="0" size="${model['upper_forearm']} 0.03 0.03"/></visuals>
    </xacro:revolute_joint>
    <xacro:revolute_joint prefix="${prefix}" name="forearm_roll" parent="elbow" xyz="${model['upper_forearm']} 0 0"
                          axis="1 0 0" limits="${[-180, 180]}" effort="2">
      <visuals><xacro:block x="${model['lower_forearm'] / 2}" y="0" z="0" size="${model['lower_forearm']} 0.05 0.04"/></visuals>
    </xacro:revolute_joint>
    <xacro:revolute_joint prefix="${prefix}" name="wrist_angle" parent="forearm_roll" xyz="${model['lower_forearm']} 0 0"
                          axis="0 1 0" limits="${model['wrist_angle']}" effort="5">
      <visuals><xacro:block x="${model['wrist'] / 2}" y="0" z="0" size="${model['wrist']} 0.04 0.04"/></visuals>
    </xacro:revolute_joint>
    <xacro:revolute_joint prefix="${prefix}" name="wrist_rotate" parent="wrist_angle" xyz="${model['wrist']} 0 0"
                          axis="1 0 0" limits="${[-180, 180]}" effort="1">
      <visuals><xacro:block x="${model['palm'] / 2}" y="0" z="0" size="${model['palm']} 0.1 0.04"/></visuals>
    </xacro:revolute_joint>

    <!-- The calibrated opening that joint states carry, 0 to 1. The fingers mimic it. -->
    <xacro:revolute_joint prefix="${prefix}" name="gripper" parent="wrist_rotate" xyz="0 0 0"
                          axis="1 0 0" limits="${[0, degrees(1)]}" effort="1">
      <visuals/>
    </xacro:revolute_joint>
    <xacro:finger prefix="${prefix}" name="left" sign="1" model="${model}"/>
    <xacro:finger prefix="${prefix}" name="right" sign="-1" model="${model}"/>

    <joint name="${prefix}_fingertip" type="fixed">
      <parent link="${prefix}_wrist_rotate_link"/>
      <child link="${prefix}_fingertip_link"/>
      <origin xyz="${model['fingertip']} 0 0"/>
    </joint>
    <link name="${prefix}_fingertip_link">
      <xacro:sphere_rows rows="${shapes.get('fingertip', [])}" kind="finger"/>
    </link>
  </xacro:macro>
</robot>
