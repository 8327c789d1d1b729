<!-- A quadruped of 12 kg with three position servos in each leg. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <!-- Each part can touch the floor, but not the other parts. -->
    <geom contype="1" conaffinity="0" friction="0.8" rgba="0.25 0.27 0.3 1"/>
    <joint axis="0 1 0" damping="0.5" armature="0.01" frictionloss="0.2"/>
    <position kp="40" kv="0.5" forcerange="-24 24"/>
    <!-- The middle of each ctrlrange is the standing pose. -->
    <default class="roll">
      <joint axis="1 0 0" range="-0.8 0.8"/>
      <position ctrlrange="-0.3 0.3"/>
    </default>
    <default class="pitch">
      <joint range="-0.7 2.5"/>
      <position ctrlrange="0.1 1.5"/>
    </default>
    <default class="knee">
      <joint range="-2.7 -0.5"/>
      <position ctrlrange="-2.2 -0.8"/>
    </default>
    <default class="hip">
      <geom type="cylinder" size="0.045 0.02" zaxis="0 1 0" mass="0.6"/>
    </default>
    <default class="thigh">
      <geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.21" mass="0.8" rgba="0.9 0.55 0.15 1"/>
    </default>
    <default class="calf">
      <geom type="capsule" size="0.012" fromto="0 0 0 0 0 -0.19" mass="0.15"/>
    </default>
    <default class="foot">
      <!-- With a priority, the foot's friction counts, and not the larger of its own and the floor's. -->
      <geom size="0.023" pos="0 0 -0.21" mass="0.05" priority="1"/>
      <site pos="0 0 -0.21"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" width="32" height="32" rgb1="0.6 0.75 0.9" rgb2="1 1 1"/>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64" rgb1="0.8 0.8 0.8" rgb2="0.65 0.67 0.7"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>

  <worldbody>
    <light pos="0 0 3" dir="0 0.3 -1" directional="true" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" material="floor" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.33">
      <freejoint name="root"/>
      <geom name="trunk" type="box" size="0.19 0.06 0.05" mass="5.6" rgba="0.9 0.55 0.15 1"/>
      <site name="imu"/>
      <camera name="track" mode="trackcom" pos="0.5 -1.1 0.25" xyaxes="1 0.45 0 -0.11 0.25 1"/>

      <body name="front_left_hip" pos="0.19 0.05 0">
        <joint name="front_left_roll" class="roll"/>
        <geom class="hip" pos="0 0.04 0"/>
        <body name="front_left_thigh" pos="0 0.08 0">
          <joint name="front_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_left_calf" pos="0 0 -0.21">
            <joint name="front_left_knee" class="knee"/>
            <geom class="calf"/>
            <geom class="foot"/>
            <site name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="front_right_hip" pos="0.19 -0.05 0">
        <joint name="front_right_roll" class="roll"/>
        <geom class="hip" pos="0 -0.04 0"/>
        <body name="front_right_thigh" pos="0 -0.08 0">
          <joint name="front_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_right_calf" pos="0 0 -0.21">
            <joint name="front_right_knee" class="knee"/>
            <geom class="calf"/>
            <geom class="foot"/>
            <site name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="rear_left_hip" pos="-0.19 0.05 0">
        <joint name="rear_left_roll" class="roll"/>
        <geom class="hip" pos="0 0.04 0"/>
        <body name="rear_left_thigh" pos="0 0.08 0">
          <joint name="rear_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="rear_left_calf" pos="0 0 -0.21">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="calf"/>
            <geom class="foot"/>
            <site name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="rear_right_hip" pos="-0.19 -0.05 0">
        <joint name="rear_right_roll" class="roll"/>
        <geom class="hip" pos="0 -0.04 0"/>
        <body name="rear_right_thigh" pos="0 -0.08 0">
          <joint name="rear_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="rear_right_calf" pos="0 0 -0.21">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="calf"/>
            <geom class="foot"/>
            <site name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_roll" joint="front_left_roll" class="roll"/>
    <position name="front_left_pitch" joint="front_left_pitch" class="pitch"/>
    <position name="front_left_knee" joint="front_left_knee" class="knee"/>
    <position name="front_right_roll" joint="front_right_roll" class="roll"/>
    <position name="front_right_pitch" joint="front_right_pitch" class="pitch"/>
    <position name="front_right_knee" joint="front_right_knee" class="knee"/>
    <position name="rear_left_roll" joint="rear_left_roll" class="roll"/>
    <position name="rear_left_pitch" joint="rear_left_pitch" class="pitch"/>
    <position name="rear_left_knee" joint="rear_left_knee" class="knee"/>
    <position name="rear_right_roll" joint="rear_right_roll" class="roll"/>
    <position name="rear_right_pitch" joint="rear_right_pitch" class="pitch"/>
    <position name="rear_right_knee" joint="rear_right_knee" class="knee"/>
  </actuator>

  <sensor>
    <gyro name="gyro" site="imu"/>
    <velocimeter name="velocity" site="imu"/>
    <framexaxis name="forward" objtype="site" objname="imu"/>
    <framezaxis name="up" objtype="site" objname="imu"/>
  </sensor>
</mujoco>
