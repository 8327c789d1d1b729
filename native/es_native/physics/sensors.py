"""What each sensor reads in one pass. The definitions are those of MuJoCo's XML reference, under "sensor"."""

import functools
import math
from collections.abc import Collection
from typing import Any

from es_native.physics.collisions import ContactForce
from es_native.physics.elementary import clip
from es_native.physics.kinematics import body_quaternions
from es_native.physics.model import Model
from es_native.physics.proximity import count_contacts
from es_native.physics.sites import Sensor, SensorType, Site
from es_native.physics.solver import PhysicsSolution
from es_native.physics.spatial import TracedArray, array, conjugate, cross, motion_at, narrowed, quaternion_product
from es_native.physics.subtrees import Subtree
from es_native.physics.tracing import Trace, where
from es_native.physics.zones import ray_meets

_AXES = (SensorType.FRAMEXAXIS, SensorType.FRAMEYAXIS, SensorType.FRAMEZAXIS)


def sensor_data(trace: Trace, model: Model, solution: PhysicsSolution, wanted: Collection[int]) -> TracedArray:
    """MuJoCo's `sensordata`. Only sensors with a `wanted` entry are computed, and the others are NaN."""
    readings = _Readings(trace, model, solution)
    data: list[Any] = []
    for sensor in model.sensors:
        if any(entry in wanted for entry in sensor.entries):
            cutoff = sensor.cutoff or math.inf
            data += [clip(value, -cutoff, cutoff) for value in readings.of(sensor)]
        else:
            data += [math.nan] * len(sensor.entries)
    return array(data)


class _SiteMotion:
    """The pose and motion of a site, along the world's axes."""

    def __init__(self, solution: PhysicsSolution, site: Site) -> None:
        frame = solution.kinematics.frames[site.body]
        velocity = solution.kinematics.velocities[site.body]
        acceleration = _body_acceleration(solution, site.body)
        self.origin = frame.origin
        self.point = frame.point(site.position)
        self.axes = frame.axes(site.quaternion)
        self.angular_velocity = velocity[:3]
        self.velocity = motion_at(self.point, velocity)
        self.angular_acceleration = acceleration[:3]
        self.acceleration = motion_at(self.point, acceleration) + cross(self.angular_velocity, self.velocity)

    def local(self, vector: TracedArray) -> TracedArray:
        """A vector along the site's own axes."""
        turned: TracedArray = self.axes.T @ vector
        return turned

    def offset_from(self, other: "_SiteMotion") -> TracedArray:
        offset: TracedArray = (self.origin - other.origin) + (self.point - other.point)
        return offset


class _Readings:
    """Computes any sensor from one solution."""

    def __init__(self, trace: Trace, model: Model, solution: PhysicsSolution) -> None:
        self._trace = trace
        self._model = model
        self._solution = solution
        self._kinematics = solution.kinematics

    def of(self, sensor: Sensor) -> Any:
        """The entries of a sensor, before its cutoff."""
        match sensor.type:
            case None:
                raise ValueError(f"the simulator cannot compute entry {sensor.entries.start} of sensordata")
            case SensorType.JOINTPOS | SensorType.JOINTVEL | SensorType.JOINTACTFRC:
                return [self._of_joint(sensor)]
            case SensorType.ACTUATORPOS | SensorType.ACTUATORVEL | SensorType.ACTUATORFRC:
                return [self._of_motor(sensor)]
            case SensorType.SUBTREECOM | SensorType.SUBTREELINVEL | SensorType.SUBTREEANGMOM:
                return self._of_subtree(sensor)
            case SensorType.FRAMEQUAT:
                return quaternion_product(conjugate(self._quaternion(sensor.reference)), self._quaternion(sensor.site))
            case SensorType.FORCE | SensorType.TORQUE:
                return self._force_or_torque(sensor)
            case SensorType.TOUCH:
                return [self._touch(sensor)]
            case SensorType.CONTACT:
                return [self._contact_count(sensor)]
        return self._of_site(sensor)

    def _of_joint(self, sensor: Sensor) -> Any:
        joint = self._model.joints[sensor.target]
        if sensor.type == SensorType.JOINTPOS:
            return self._kinematics.qpos[joint.qpos]
        if sensor.type == SensorType.JOINTVEL:
            return self._kinematics.speeds[joint.dof]
        return self._solution.actuation.joint_forces[joint.dof]

    def _of_motor(self, sensor: Sensor) -> Any:
        motor = self._model.motors[sensor.target]
        if sensor.type == SensorType.ACTUATORPOS:
            return motor.gear * self._kinematics.qpos[motor.qpos]
        if sensor.type == SensorType.ACTUATORVEL:
            return motor.gear * self._kinematics.speeds[motor.dof]
        return self._solution.actuation.motor_forces[sensor.target]

    def _of_subtree(self, sensor: Sensor) -> Any:
        subtree = Subtree(self._model, self._kinematics, sensor.target)
        if sensor.type == SensorType.SUBTREECOM:
            return subtree.origin + subtree.centre_of_mass()
        if sensor.type == SensorType.SUBTREELINVEL:
            return subtree.velocity()
        return subtree.angular_momentum()

    def _of_site(self, sensor: Sensor) -> Any:
        site = _SiteMotion(self._solution, sensor.site)
        reference = _SiteMotion(self._solution, sensor.reference)
        match sensor.type:
            case SensorType.GYRO:
                return site.local(site.angular_velocity)
            case SensorType.VELOCIMETER:
                return site.local(site.velocity)
            case SensorType.ACCELEROMETER:
                return site.local(site.acceleration)
            case SensorType.FRAMEPOS:
                return reference.local(site.offset_from(reference))
            case SensorType.FRAMEANGVEL:
                return reference.local(site.angular_velocity - reference.angular_velocity)
            case SensorType.FRAMELINVEL:
                carried = reference.velocity + cross(reference.angular_velocity, narrowed(site.offset_from(reference)))
                return reference.local(site.velocity - carried)
            case SensorType.FRAMELINACC:
                return site.acceleration
            case SensorType.FRAMEANGACC:
                return site.angular_acceleration
        return reference.local(site.axes[:, _AXES.index(sensor.type)])

    def _quaternion(self, site: Site) -> TracedArray:
        return quaternion_product(self._body_quaternions[site.body], array(site.quaternion))

    @functools.cached_property
    def _body_quaternions(self) -> list[TracedArray]:
        return body_quaternions(self._model, self._kinematics.qpos)

    @functools.cached_property
    def _contact_forces(self) -> list[TracedArray]:
        return self._solution.contact_forces(self._trace)

    def _force_or_torque(self, sensor: Sensor) -> TracedArray:
        accelerations = [_body_acceleration(self._solution, body) for body in range(len(self._model.bodies))]
        subtree = Subtree(self._model, self._kinematics, sensor.site.body)
        force = subtree.supporting_force(accelerations, self._contact_forces)
        site = _SiteMotion(self._solution, sensor.site)
        if sensor.type == SensorType.FORCE:
            return site.local(force[3:])
        return site.local(force[:3] - cross(site.point, force[3:]))

    def _touch(self, sensor: Sensor) -> Any:
        """The sum of the normal forces in the sensor's zone."""
        solution = self._solution
        site = _SiteMotion(solution, sensor.site)
        total = self._trace.variable(0.0)

        def add(force: ContactForce) -> None:
            assert sensor.zone is not None
            is_in_zone = ray_meets(sensor.zone, site.local(force.point - site.point), site.local(force.normal))
            total.set(total.get() + where(is_in_zone, force.size, 0.0))

        solution.plane_contacts.visit_forces(sensor.site.body, self._kinematics, solution.accelerations, add)
        if solution.body_contacts:
            solution.body_contacts.visit_forces(sensor.site.body, solution.accelerations, add)
        return total.get()

    def _contact_count(self, sensor: Sensor) -> Any:
        frames = self._kinematics.frames
        return sum(count_contacts(self._trace, self._model.pairs[index], frames) for index in sensor.pairs)


def _body_acceleration(solution: PhysicsSolution, body: int) -> TracedArray:
    """The spatial acceleration, in which gravity counts as an upward acceleration, as it does for an accelerometer."""
    acceleration: TracedArray = solution.kinematics.bias_accelerations[body] + solution.accelerations.bodies[body]
    return acceleration
