"""Dry friction in a joint: MuJoCo's `frictionloss`."""

from es_native.physics.constraints import ConstraintRow
from es_native.physics.elementary import maximum, minimum
from es_native.physics.model import Joint
from es_native.physics.pivoting import LaneMasks, Pivoting
from es_native.physics.spatial import TracedArray, array
from es_native.physics.tracing import Kind, Trace, Variable, where


class JointFriction:
    """A row that can push and pull, up to a bound. It has the methods of a `TreeConstraint`.

    Its guess has three states. If the joint sticks, the row acts as a mass and a force. If it slips, the row pushes or
    pulls with the whole bound. An episode begins with the guess that it sticks.
    """

    def __init__(self, trace: Trace, joint: Joint, row: ConstraintRow, lanes: LaneMasks) -> None:
        self._row = row
        self._live = lanes.live
        self._bound = joint.friction_loss
        self._breakaway = self._bound / row.weight  # the shortfall at which the force reaches the bound
        # About how much the joint's acceleration changes if the force goes from one bound to the other.
        self._reversal = 2 * self._bound * joint.friction_softness.inverse_mass
        self._pushes = Variable(trace, Kind.MASK, persistent=True)
        self._pulls = Variable(trace, Kind.MASK, persistent=True)
        for guess in (self._pushes, self._pulls):
            guess.set(guess.get() & (lanes.live & lanes.warm))

    def mass_and_force(self) -> tuple[TracedArray, TracedArray]:
        pushes = self._pushes.get()
        pulls = self._pulls.get()
        mass = where(pushes | pulls, 0.0, self._row.weight)
        force = where(pushes, self._bound, where(pulls, -self._bound, self._row.weight * self._row.reference))
        return array([[mass]]), array([force])

    def correct(self, pivoting: Pivoting, acceleration: TracedArray) -> None:
        """A joint that was wrongly guessed to slip is next guessed to stick, or else the guesses could cycle.

        Only while all rows are flipped at once may it skip that state, if the reversed force is unlikely to hold it.
        """
        shortfall = self._row.shortfall(acceleration)
        pushes = self._pushes.get()
        pulls = self._pulls.get()
        for guess, opposite, needed in ((self._pushes, pulls, shortfall), (self._pulls, pushes, -shortfall)):
            if pivoting.first_only:
                pivoting.correct(guess, self._breakaway - needed, self._live & ~opposite)
            else:
                threshold = where(opposite, self._breakaway + self._reversal, self._breakaway)
                pivoting.correct(guess, threshold - needed, self._live)

    def force(self, acceleration: TracedArray) -> TracedArray:
        force = self._row.weight * self._row.shortfall(acceleration)
        return array([minimum(maximum(force, -self._bound), self._bound)])
