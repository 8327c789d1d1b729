"""The keys of format version 1 that differ from today's name for the same thing. The keys never change.

These are the keys that several classes use, or none. A class's own keys are in its `stored`, or beside the class.
"""

POLICIES = "team"  # in a policy file and in a checkpoint
FIRST_POLICIES = "first_team"  # those at the start of the search
EVALUATOR = "judge"
FINAL_EVALUATION = "closing"
FINAL_GENERATION = "closed_at"  # after which the final evaluation was made
RAW_OPTIONS = "asked"  # the optimizer's options before it filled in its defaults
SIMD_FALLBACK_REASON = "simd_obstacle"
REPLAY_INDEX = "books"
