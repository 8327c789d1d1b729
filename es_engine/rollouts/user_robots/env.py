"""A user's robot as a Gymnasium environment, on MuJoCo itself."""

import copy
from typing import Any, ClassVar

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.utils import EzPickle

from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.tasks.custom import action_numbers, first_stream_state
from es_engine.rollouts.user_robots.memory import CompiledRobot, RobotMemory, memory_on_mujoco
from es_engine.rollouts.user_robots.randomization import check_effect
from es_engine.rollouts.user_robots.robot import Robot
from es_native.physics.batches import reset_kernel, step_kernel
from es_native.user_robots.on_mujoco import ON_MUJOCO

_RENDER_MODES = ["human", "rgb_array", "depth_array", "rgbd_tuple"]  # Gymnasium 1.1 insists on this very list.
_CHOSEN = np.ones(1, bool)
_VIEW_DISTANCE = 3.5  # in radii of the robot
_LEAST_RADIUS = 0.01
_VIEW_STATISTICS = ("extent", "center", "meansize")  # A model may set these for its pictures.


class RobotEnv(MujocoEnv, EzPickle):
    """Steps a `Robot` from Python. A seed gives the same episode as in the compiled runner."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": _RENDER_MODES}  # type: ignore[misc]

    def __init__(self, robot: Robot, render_mode: str | None = None, **camera: Any) -> None:
        EzPickle.__init__(self, robot, render_mode, **camera)  # The records hold addresses, so a copy is built anew.
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise unknown("render_mode", render_mode, self.metadata["render_modes"])
        self.robot = robot
        self._camera: dict[str, Any] = {"elevation": -20.0}
        observation_space = spaces.Box(-np.inf, np.inf, (robot.observation_size,), np.float64)
        try:
            super().__init__(
                str(robot.model),
                robot.frame_skip,
                observation_space,
                render_mode,
                default_camera_config=self._camera,
                **camera,
            )
        except ValueError as error:
            raise mujoco_library.load_error(robot.model, error) from None
        self.metadata = self.metadata | {"render_fps": max(1, round(1 / self.dt))}  # type: ignore[misc]
        self._choose_camera(camera)
        self.action_space = _action_space(robot, self.model)
        check_effect(self.model, robot.randomize)
        self._memory: RobotMemory | None = None

    def compile(self) -> RobotMemory:
        """Compile the functions now rather than at the first reset. Randomisation starts from the model as it is."""
        if self._memory is None:
            compiled = CompiledRobot(self.robot, self.model, self.action_space.shape or ())
            self._memory = memory_on_mujoco(compiled, self.model, self.data)
        return self._memory

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super(MujocoEnv, self).reset(seed=seed)
        memory = self.compile()
        stream = np.array([first_stream_state(seed, self.np_random)])
        observations = np.zeros((1, self.robot.observation_size))
        with memory.compiled.naming_slips():
            reset_kernel(ON_MUJOCO)(memory.robots, _CHOSEN, stream, observations)
        for name in _VIEW_STATISTICS:  # `mj_setConst` replaces them.
            setattr(self.model.stat, name, copy.copy(getattr(memory.compiled.model.stat, name)))
        return observations[0], self._after_kernel(memory)

    def step(self, action: Any) -> tuple[Array, Any, bool, bool, dict[str, Any]]:
        """An unstable simulation ends the episode as it does in `make_vec`."""
        memory = self.compile()
        actions = action_numbers(action, self.action_space)[np.newaxis]
        observations = np.zeros((1, self.robot.observation_size))
        rewards = np.zeros(1)
        terminated = np.zeros(1, bool)
        with memory.compiled.naming_slips():
            step_kernel(ON_MUJOCO)(memory.robots, 1, _CHOSEN, actions, observations, rewards, terminated)
        info = self._after_kernel(memory)
        if memory.robots["is_unstable"][0]:
            return observations[0], 0.0, True, False, info | {"unstable": True}
        return observations[0], float(rewards[0]), bool(terminated[0]), False, info

    def render(self) -> Any:
        """Unless the model has a camera called `track`, the picture follows the robot's centre of mass."""
        centre = self.data.subtree_com[self.model.jnt_bodyid[0]]
        viewer = self.mujoco_renderer.viewer
        if viewer is None:
            self._camera |= {"lookat": centre.copy(), "distance": _VIEW_DISTANCE * self._radius(centre)}
        else:
            viewer.cam.lookat[:] = centre
        return super().render()  # type: ignore[no-untyped-call]

    def _choose_camera(self, camera: dict[str, Any]) -> None:
        """Gymnasium would ignore a wrong name, and its default for `track` depends on its version."""
        names = [self.model.camera(index).name for index in range(self.model.ncam)]
        name = camera.get("camera_name")
        if name is not None and name not in names:
            raise unknown("camera", name, names)
        if name is None and camera.get("camera_id") is None and "track" in names:
            self.mujoco_renderer.camera_id = names.index("track")

    def _radius(self, centre: Array) -> float:
        """That of a sphere around all geoms that can move."""
        moves = self.model.body_weldid[self.model.geom_bodyid] != 0
        reach = np.linalg.norm(self.data.geom_xpos - centre, axis=1) + self.model.geom_rbound
        return float(reach[moves].max(initial=_LEAST_RADIUS))

    def _after_kernel(self, memory: RobotMemory) -> dict[str, Any]:
        """Raise MuJoCo's error or draw the picture, and return the info."""
        if memory.robots["is_fatal"][0]:
            raise mujoco.FatalError("MuJoCo could not go on. The model may need a larger <size memory>")
        if self.render_mode == "human":
            self.render()
        state = memory.states[0]
        return {name: float(state[index]) for name, index in self.robot.info.items()}


def _action_space(robot: Robot, model: Any) -> spaces.Space[Any]:
    """Unless the robot has its own, an action is a control for each actuator."""
    if not model.nv:
        raise UsageError(f"{robot.model} has no joints")
    space = robot.action_space
    if space is None:
        if not model.nu:
            raise UsageError(f"{robot.model} has no actuators")
        is_limited = model.actuator_ctrllimited[:, np.newaxis]
        low, high = np.where(is_limited, model.actuator_ctrlrange, [-np.inf, np.inf]).astype(np.float32).T
        return spaces.Box(low, high)
    size = int(np.prod(space.shape or ()))
    if robot.control is None and size != model.nu:
        raise UsageError(f"an action has {size} entries, and the model has {model.nu} actuators, so give `control`")
    return copy.deepcopy(space)  # Each environment seeds its own.
