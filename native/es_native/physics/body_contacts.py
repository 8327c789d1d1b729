"""Contacts between two bodies. They close loops in the tree, so they cannot join a body's inertia.

Each row is a change of rank one to the tree's matrix, and is applied to the tree's solution by the formula of Sherman
and Morrison (1950). The cost grows with the number of rows, so each lane packs its own rows into the first slots: a
vector then pays for its busiest lane, and not for all the different contacts in it.
"""

from collections.abc import Callable
from typing import Any

from es_native.physics.articulated import Accelerations, Factorisation
from es_native.physics.collisions import Contact, ContactForce
from es_native.physics.constraints import ConstraintRow, contact_rows
from es_native.physics.kinematics import Kinematics
from es_native.physics.model import Model, Pair
from es_native.physics.pivoting import LaneMasks, Pivoting
from es_native.physics.proximity import find_contacts, most_contacts
from es_native.physics.spatial import TracedArray, array, choose, force_at, motion_at, narrowed, zeros
from es_native.physics.tracing import Kind, Trace, TracedValue, Variable, Variables, any_lane, equal, where

MOST_ROWS = 257  # in one lane; an odd number puts the same slot of different arrays into different cache sets
_ROWS_PER_CONTACT = 4  # at most: the edges of a pyramid
_MOST_ROWS_ON_STACK = 4096  # these take 3 MB in the widest vectors

# The entries of a row's record.
_POINT = slice(0, 3)
_DIRECTION = slice(3, 6)
_REFERENCE = 6
_WEIGHT = 7
_FIRST_BODY = 8
_SECOND_BODY = 9
_ROW_ID = 10  # tells the row from others; the contacts of two boxes share theirs, which can only spoil a guess
_NORMAL = slice(11, 14)
_RECORD_SIZE = 14


class BodyContacts:
    """The contacts between spheres, capsules and boxes. Points are measured from the origin of the first tree."""

    def __init__(self, trace: Trace, model: Model, kinematics: Kinematics, lanes: LaneMasks) -> None:
        self._trace = trace
        self._model = model
        self._kinematics = kinematics
        self._origin = kinematics.frames[model.links[0]].origin
        self._last_row_id = 0

        # The rows that any lane has.
        room = _ROWS_PER_CONTACT * sum(map(most_contacts, model.body_pairs)) + 1
        self._found = Variables(trace, [trace.real] * _RECORD_SIZE, room, persistent=room > _MOST_ROWS_ON_STACK)
        self._found_count = trace.variable(0, Kind.INDEX)
        find_contacts(trace, model.body_pairs, kinematics, self._origin, lanes.live, self._add_contact)

        # Each lane's own rows. A lane has `_counts` of them, and zeros in the rest of the `_slots` that are in use.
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
        # How the solution responds to a unit force of each row, given the earlier rows.
        responses = self._arrays(self._model.nv, MOST_ROWS)
        masses = Variable(trace, trace.real, MOST_ROWS)  # the effective mass of each row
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
            shortfall = self._shortfall(slot, accelerations)
            acts = self._row(slot).weight > 0
            pivoting.correct(self._slack, shortfall, acts, slot)

    def add_forces(self, totals: list[Variables], accelerations: Accelerations) -> None:
        """Add the spatial force of each row to the variables of its two bodies."""
        with self._trace.count(self._slots.get()) as slot:
            record = self._records.get(slot)
            size = self._force_size(slot, accelerations)
            for body, total in enumerate(totals):
                total.add(self._unit_force(record, body) * (size * _side(record, range(body, body + 1))))

    def visit_forces(self, body: int, accelerations: Accelerations, visit: Callable[[ContactForce], None]) -> None:
        """Trace `visit` in a loop over the rows. Each edge of a pyramid has a part of the normal force."""
        if not any(body in (pair.first.body, pair.second.body) for pair in self._model.body_pairs):
            return
        with self._trace.count(self._slots.get()) as slot:
            record = self._records.get(slot)
            side = _side(record, range(body, body + 1))
            size = where(equal(side, 0.0), 0.0, self._force_size(slot, accelerations))
            visit(ContactForce(self._from_tree(record[_POINT], body), record[_NORMAL] * -side, size))

    def _add_contact(self, pair: Pair, contact: Contact, touches: TracedValue) -> None:
        bodies = [pair.first.body, pair.second.body]
        first_velocity = self._velocity_at(contact.point, pair.first.body)
        second_velocity = self._velocity_at(contact.point, pair.second.body)
        for row in contact_rows(self._model, pair, contact, second_velocity - first_velocity, touches):
            self._last_row_id += 1
            record = [*contact.point, *row.direction, row.reference, row.weight, *bodies, self._last_row_id]
            self._found.set([*record, *contact.normal], self._found_count.get())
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
            place = trace.variable(0.0)  # `slot`, in every lane
            with trace.count(self._slots.get()) as slot:
                goes_here = has_row & equal(self._counts.get(), place.get())
                self._records.set(choose(goes_here, self._found.get(index), self._records.get(slot)), slot)
                place.set(place.get() + 1)
            self._counts.set(self._counts.get() + where(has_row, 1.0, 0.0))

    def _prepare_slots(self, lanes: LaneMasks) -> None:
        """Work out each slot's Jacobian, and keep its guess if it held the same row in the last pass."""
        trace = self._trace
        last_ids = Variable(trace, trace.real, MOST_ROWS, persistent=True)
        last_counts = Variable(trace, trace.real, persistent=True)
        place = trace.variable(0.0)  # `slot`, in every lane
        with trace.count(self._slots.get()) as slot:
            record = self._records.get(slot)
            jacobian = zeros(self._model.nv)
            for body in self._model.links:
                side = _side(record, self._model.subtree(body))
                for dof in self._model.bodies[body].dofs:
                    jacobian[dof] = side * (self._kinematics.axes[dof] @ self._unit_force(record, body))
            self._jacobians.set(jacobian, slot)

            was_filled = lanes.warm & (place.get() < last_counts.get())
            is_same = was_filled & equal(record[_ROW_ID], last_ids.get(slot))
            self._slack.set(self._slack.get(slot) & is_same, slot)
            last_ids.set(record[_ROW_ID], slot)
            place.set(place.get() + 1)
        last_counts.set(self._counts.get())

    def _row(self, slot: TracedValue) -> ConstraintRow:
        record = self._records.get(slot)
        return ConstraintRow(self._jacobians.get(slot), record[_REFERENCE], record[_WEIGHT])

    def _shortfall(self, slot: TracedValue, accelerations: Accelerations) -> Any:
        return self._row(slot).shortfall(accelerations.joints)

    def _force_size(self, slot: TracedValue, accelerations: Accelerations) -> Any:
        shortfall = self._shortfall(slot, accelerations)
        return where(shortfall > 0, self._row(slot).weight * shortfall, 0.0)

    def _velocity_at(self, point: TracedArray, body: int) -> TracedArray:
        return motion_at(self._from_tree(point, body), self._kinematics.velocities[body])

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
    has_first = abs(record[_FIRST_BODY] - middle) < len(bodies) / 2
    has_second = abs(record[_SECOND_BODY] - middle) < len(bodies) / 2
    return where(has_second, 1.0, 0.0) - where(has_first, 1.0, 0.0)
