"""From the outcomes of calls to the journal's records, and back."""

import math

import numpy as np

from es_engine.optimizers import Plan
from es_engine.search.calls import CallRecord, CallStatus, Outcome
from es_engine.search.journal import Journal
from es_engine.search.values_job import ValuesJob

_LONGEST_REASON = 300  # characters


def call_records(job: ValuesJob, outcome: Outcome, generation: int, entries: int | None) -> list[CallRecord]:
    """A record for each candidate of one call, with at most so many `entries` of its row."""
    rows = job.plan.rows(outcome.start, outcome.start + len(outcome.numbers))[:, :entries]
    first_evaluation = job.first_evaluation + outcome.start
    records = []
    for index, (row, numbers) in enumerate(zip(rows.tolist(), outcome.numbers.tolist(), strict=True)):
        status = outcome.status
        reason = " ".join(outcome.reason.split())[:_LONGEST_REASON]
        if status == CallStatus.OK and any(map(math.isnan, numbers)):
            status = CallStatus.NO_NUMBER
            reason = "the value is NaN" if math.isnan(numbers[0]) else "a constraint is NaN"
        records.append(CallRecord(first_evaluation + index, generation, row, numbers, status, reason, outcome.seconds))
    return records


def recorded_outcomes(journal: Journal, plan: Plan, block: int, first_evaluation: int) -> dict[int, Outcome]:
    """The outcomes of the blocks that the journal has, by their starts."""
    outcomes: dict[int, Outcome] = {}
    if not journal.has_evaluations_from(first_evaluation):
        return outcomes
    for start in range(0, len(plan), block):
        rows = plan.rows(start, min(start + block, len(plan)))
        found = [journal.find(first_evaluation + start + index, row) for index, row in enumerate(rows)]
        records = [record for record in found if record is not None]
        if len(records) == len(rows):
            numbers = np.array([record.numbers for record in records])
            outcomes[start] = Outcome(start, numbers, CallStatus(records[0].status), records[0].reason)
    return outcomes
