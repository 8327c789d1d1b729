"""A robot as plain constants. The names and units are MuJoCo's, and so is the order of bodies, qpos and qvel.

A `Scalar` may differ from lane to lane: see `parameters`.
"""

import enum
import functools
from dataclasses import dataclass

from es_native.physics.geoms import Geom
from es_native.physics.parameters import Parameter, Scalar, parameters_of
from es_native.physics.sites import Sensor, Site

FloatTuple = tuple[float, ...]
FloatRange = tuple[float, float]  # low, high
WORLD = 0  # the index of the world body


class JointType(enum.Enum):
    """The kinds of joint that the simulator has."""

    FREE = enum.auto()
    SLIDE = enum.auto()
    HINGE = enum.auto()


class Integrator(enum.Enum):
    """The methods of integration that the simulator has."""

    EULER = enum.auto()
    RK4 = enum.auto()
    IMPLICIT_FAST = enum.auto()


@dataclass(frozen=True)
class Softness:
    """How a limit, a contact or the friction of a joint yields."""

    solref: FloatTuple
    solimp: FloatTuple
    margin: float  # the constraint acts below this distance
    inverse_mass: Scalar  # of what the constraint pushes, as MuJoCo estimates it in the model's first pose


@dataclass(frozen=True)
class Joint:
    """A way in which a body can move relative to its parent."""

    type: JointType
    qpos: int  # the index of its first position
    dof: int  # the index of its first velocity
    anchor: FloatTuple
    axis: FloatTuple
    reference: float  # the position at which the body has its pose in the model
    stiffness: float
    spring_reference: float
    limits: FloatRange | None
    softness: Softness  # of the limits
    motor_force_range: FloatRange
    friction_loss: Scalar  # the largest force of dry friction; 0 for a free joint
    friction_softness: Softness

    @property
    def dofs(self) -> range:
        count = 6 if self.type == JointType.FREE else 1
        return range(self.dof, self.dof + count)

    # A free joint has a position and a quaternion in qpos, and a linear and an angular velocity in qvel.

    @property
    def position_qpos(self) -> slice:
        return slice(self.qpos, self.qpos + 3)

    @property
    def quaternion_qpos(self) -> slice:
        return slice(self.qpos + 3, self.qpos + 7)

    @property
    def linear_dofs(self) -> slice:
        return slice(self.dof, self.dof + 3)

    @property
    def angular_dofs(self) -> slice:
        return slice(self.dof + 3, self.dof + 6)


@dataclass(frozen=True)
class Body:
    """A rigid body. One without joints is fixed to its parent."""

    parent: int
    position: FloatTuple  # in the parent's frame
    quaternion: FloatTuple
    mass: Scalar
    nominal_mass: float  # in the model file
    centre_of_mass: FloatTuple
    principal_axes: FloatTuple  # a quaternion
    principal_moments: FloatTuple  # at the nominal mass; they grow in proportion to the mass
    joints: tuple[Joint, ...]

    @property
    def dofs(self) -> list[int]:
        return [dof for joint in self.joints for dof in joint.dofs]


@dataclass(frozen=True)
class Pair:
    """Two geoms that can touch. A plane comes first."""

    first: Geom
    second: Geom
    friction: tuple[Scalar, ...] | None  # along each of a contact's two tangents; None for `condim` 1
    softness: Softness


@dataclass(frozen=True)
class Motor:
    """An actuator on a hinge or a slide joint. With a bias it is a servo."""

    qpos: int
    dof: int
    control_range: FloatRange
    gain: Scalar
    bias: tuple[Scalar, ...]  # a constant force, the force per length, and the force per velocity
    force_range: FloatRange
    gear: float


@dataclass(frozen=True)
class Model:
    """A whole robot and its world."""

    bodies: tuple[Body, ...]  # depth first, from the world
    pairs: tuple[Pair, ...]
    motors: tuple[Motor, ...]
    sites: tuple[Site, ...]
    sensors: tuple[Sensor, ...]
    armature: tuple[Scalar, ...]  # of each degree of freedom
    damping: tuple[Scalar, ...]
    timestep: float
    integrator: Integrator
    eulerdamp: bool  # whether Euler's method takes the damping implicitly
    least_time_constant: float  # of a solref
    gravity: FloatTuple
    wind: FloatTuple
    density: float
    viscosity: float
    impratio: float

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The entries of MuJoCo's model of which each lane has its own value."""
        return parameters_of(self)

    @functools.cached_property
    def joints(self) -> list[Joint]:
        return [joint for body in self.bodies for joint in body.joints]

    @functools.cached_property
    def free_joints(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.type == JointType.FREE]

    @property
    def plane_pairs(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.first.is_plane]

    @property
    def body_pairs(self) -> list[Pair]:
        """The pairs in which both geoms are spheres or capsules."""
        return [pair for pair in self.pairs if not pair.first.is_plane]

    @property
    def nv(self) -> int:
        """The length of qvel: the number of degrees of freedom."""
        return len(self.armature)

    @property
    def nq(self) -> int:
        """The length of qpos. A quaternion has four numbers for three degrees of freedom."""
        return self.nv + len(self.free_joints)

    @functools.cached_property
    def links(self) -> list[int]:
        """The bodies that have joints, parents first. Each moves as one with the jointless bodies fixed to it."""
        return [index for index, body in enumerate(self.bodies) if body.joints]

    def link_of(self, body: int) -> int:
        """The link that a body belongs to, or the world."""
        while body != WORLD and not self.bodies[body].joints:
            body = self.bodies[body].parent
        return body

    def parent_link(self, link: int) -> int:
        return self.link_of(self.bodies[link].parent)

    def subtree(self, root: int) -> range:
        """A body and all its descendants."""
        stop = root + 1
        while stop < len(self.bodies) and self.bodies[stop].parent >= root:
            stop += 1
        return range(root, stop)
