<mujoco>
  <option timestep="0.005"/>
  <default>
    <joint axis="0 1 0" range="-60 60" damping="0.2" armature="0.02" frictionloss="0.05"/>
    <geom contype="1" conaffinity="0"/>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 1" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.12">
      <freejoint name="root"/>
      <geom type="capsule" size="0.06" fromto="0 -0.1 0 0 0.1 0"/>
      <site name="imu"/>
      <body name="arm" pos="0.06 0 0">
        <joint name="shoulder"/>
        <geom type="capsule" size="0.03" fromto="0 0 0 0.2 0 -0.05"/>
        <body name="hand" pos="0.2 0 -0.05">
          <joint name="wrist"/>
          <geom type="capsule" size="0.03" fromto="0 0 0 0.1 0.02 0"/>
          <site name="tip" pos="0.1 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="shoulder" joint="shoulder" kp="8" kv="0.1" ctrlrange="-1 1" forcerange="-4 4"/>
    <motor name="wrist" joint="wrist" ctrlrange="-1 1"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
    <jointpos name="wrist" joint="wrist"/>
  </sensor>
</mujoco>
