"""Contacts between two bodies. They close loops in the tree, so they cannot join a body's inertia.

Each row is a change of rank one to the tree's matrix, and is applied to the tree's solution by the formula of Sherman
and Morrison (1950). The cost grows with the number of rows, so each lane packs its own rows into the first slots: a
vector then pays for its busiest lane, and not for all the different contacts in it.
"""

from typing import Any

from es_native.physics.articulated import Accelerations, Factorisation
from es_native.physics.collisions import Contact
from es_native.physics.constraints import ConstraintRow, contact_rows
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Model, Pair
from es_native.physics.pivoting import LaneMasks, Pivoting
from es_native.physics.proximity import find_contacts
from es_native.physics.spatial import TracedArray, array, choose, force_at, motion_at, narrowed, zeros
from es_native.physics.tracing import Kind, Trace, TracedValue, Variable, Variables, any_lane, equal, where

MOST_ROWS = 257  # in one lane. An odd number spreads the arrays over the sets of the cache
_ROWS_A_PAIR = 8  # at most: two contacts, with four edges each

# The entries of a row's record.
_POINT, _DIRECTION = slice(0, 3), slice(3, 6)
_REFERENCE, _WEIGHT, _FIRST_BODY, _SECOND_BODY, _NAME, _RECORD_SIZE = range(6, 12)


class BodyContacts:
    """The contacts between spheres and capsules. Points are measured from the origin of the first tree."""

    def __init__(self, trace: Trace, model: Model, kinematics: Kinematics, lanes: LaneMasks) -> None:
        self._trace = trace
        self._model = model
        self._kinematics = kinematics
        self._origin = kinematics.frames[model.links[0]].origin
        self._names = 0  # given out so far; a name tells a row from all others

        # The rows that any lane has.
        self._found = self._arrays(_RECORD_SIZE, _ROWS_A_PAIR * len(model.body_pairs) + 1)
        self._found_count = trace.variable(0, Kind.INDEX)
        find_contacts(trace, model.body_pairs, kinematics, self._origin, lanes.live, self._add_contact)

        # Each lane's own rows. A lane with fewer than `_slots` has zeros in the rest.
        self._records = self._arrays(_RECORD_SIZE, MOST_ROWS)
        self._slots = trace.variable(0, Kind.INDEX)
        self._counts = trace.variable(0.0)
        self._pack()
        self.overflows = self._counts.get() > MOST_ROWS

        self._jacobians = self._arrays(model.nv, MOST_ROWS)
        self._slack = Variable(trace, Kind.MASK, MOST_ROWS, persistent=True)
        self._prepare_slots(lanes)

    def applied_to(self, factorisation: Factorisation, unsupported: TracedArray) -> TracedArray:
        """Correct the tree's D⁻¹ y for the rows that push. See `articulated` for the terms."""
        trace = self._trace
        solution = trace.variables(unsupported)
        responses = self._arrays(self._model.nv, MOST_ROWS)  # to a unit force of each row, given the earlier rows
        masses = Variable(trace, trace.real, MOST_ROWS)  # that each row's force meets
        with trace.count(self._slots.get()) as slot:
            force = factorisation.inward(self._jacobians.get(slot))
            response = trace.variables(force * factorisation.inverse_diagonal)
            with trace.count(slot) as earlier:
                other = responses.get(earlier)
                response.add(-other * (masses.get(earlier) * (other @ force)))
            row = self._row(slot)
            weight = where(self._slack.get(slot), 0.0, row.weight)
            mass = weight / (1 + weight * (force @ response.get()))
            solution.add(response.get() * (mass * (row.reference - force @ solution.get())))
            responses.set(response.get(), slot)
            masses.set(mass, slot)
        result: TracedArray = solution.get()
        return result

    def correct(self, pivoting: Pivoting, accelerations: Accelerations) -> None:
        with self._trace.count(self._slots.get()) as slot:
            pivoting.correct(self._slack, self._shortfall(slot, accelerations), self._row(slot).weight > 0, slot)

    def add_forces(self, totals: list[Variables], accelerations: Accelerations) -> None:
        """Add the spatial force of each row to the variables of its two bodies."""
        with self._trace.count(self._slots.get()) as slot:
            record = self._records.get(slot)
            shortfall = self._shortfall(slot, accelerations)
            size = where(shortfall > 0, record[_WEIGHT] * shortfall, 0.0)
            for body, total in enumerate(totals):
                total.add(self._unit_force(record, body) * (size * _side(record, range(body, body + 1))))

    def _add_contact(self, pair: Pair, contact: Contact, touches: TracedValue) -> None:
        bodies = [pair.first.body, pair.second.body]
        first, second = (
            motion_at(self._from_tree(contact.point, body), self._kinematics.velocities[body]) for body in bodies
        )
        for row in contact_rows(self._model, pair, contact, second - first, touches):
            self._names += 1
            record = [*contact.point, *row.direction, row.reference, row.weight, *bodies, self._names]
            self._found.set(record, self._found_count.get())
            self._found_count.set(self._found_count.get() + 1)

    def _pack(self) -> None:
        """Move each row that was found to the next free slot of each lane that has it."""
        trace = self._trace
        capacity = trace.variable(0.0)  # `_slots`, in every lane
        with trace.count(self._found_count.get()) as index:
            has_row = self._found.get(index)[_WEIGHT] > 0
            is_full = equal(self._counts.get(), capacity.get())
            with trace.when(any_lane(has_row & is_full & (capacity.get() < MOST_ROWS))):
                self._records.set(zeros(_RECORD_SIZE), self._slots.get())
                self._slots.set(self._slots.get() + 1)
                capacity.set(capacity.get() + 1)
            place = trace.variable(0.0)
            with trace.count(self._slots.get()) as slot:
                goes_here = has_row & equal(self._counts.get(), place.get())
                self._records.set(choose(goes_here, self._found.get(index), self._records.get(slot)), slot)
                place.set(place.get() + 1)
            self._counts.set(self._counts.get() + where(has_row, 1.0, 0.0))

    def _prepare_slots(self, lanes: LaneMasks) -> None:
        """Work out each slot's Jacobian, and keep its guess if it held the same row in the last pass."""
        trace = self._trace
        last_names = Variable(trace, trace.real, MOST_ROWS, persistent=True)
        last_counts = Variable(trace, trace.real, persistent=True)
        place = trace.variable(0.0)
        with trace.count(self._slots.get()) as slot:
            record = self._records.get(slot)
            jacobian = zeros(self._model.nv)
            for body in self._model.links:
                side = _side(record, self._model.subtree(body))
                for dof in self._model.bodies[body].dofs:
                    jacobian[dof] = side * (self._kinematics.axes[dof] @ self._unit_force(record, body))
            self._jacobians.set(jacobian, slot)

            was_filled = lanes.warm & (place.get() < last_counts.get())
            is_same = was_filled & equal(record[_NAME], last_names.get(slot))
            self._slack.set(self._slack.get(slot) & is_same, slot)
            last_names.set(record[_NAME], slot)
            place.set(place.get() + 1)
        last_counts.set(self._counts.get())

    def _row(self, slot: TracedValue) -> ConstraintRow:
        record = self._records.get(slot)
        return ConstraintRow(self._jacobians.get(slot), record[_REFERENCE], record[_WEIGHT])

    def _shortfall(self, slot: TracedValue, accelerations: Accelerations) -> Any:
        return self._row(slot).shortfall(accelerations.joints)

    def _unit_force(self, record: TracedArray, body: int) -> TracedArray:
        return force_at(self._from_tree(record[_POINT], body), record[_DIRECTION])

    def _from_tree(self, point: TracedArray, body: int) -> TracedArray:
        """The point, measured from the origin of a body's own tree."""
        return array(point + narrowed(self._origin - self._kinematics.frames[body].origin))

    def _arrays(self, size: int, length: int) -> Variables:
        return Variables(self._trace, [self._trace.real] * size, length)


def _side(record: TracedArray, bodies: range) -> Any:
    """1 if the row pushes these bodies along its direction, -1 if against it, and 0 if it does neither or both."""
    middle = (bodies[0] + bodies[-1]) / 2
    first, second = (abs(record[entry] - middle) < len(bodies) / 2 for entry in (_FIRST_BODY, _SECOND_BODY))
    return where(second, 1.0, 0.0) - where(first, 1.0, 0.0)
