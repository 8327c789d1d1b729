"""Policies: what turns an observation into an action.

observation -> ObservationCodec -> ObservationFilter -> Network -> ActionCodec -> action

An `Architecture` names these parts. A `Policy` adds the weights and the filter's statistics, and a `PolicySet` holds
the policies of one run. An `Actor` runs an architecture in the compiled kernels.
"""
