"""The reasons for which an episode fails, as the kernels and the runners record them."""

import enum


class Failure(enum.IntEnum):
    """Why an episode does not count."""

    NONE = 0
    OBSERVATION = 1  # an observation was not finite
    REWARD = 2  # the sum of the rewards was not finite
    UNSTABLE = 3  # the simulation broke down
    EXCEPTION = 4
    TIMEOUT = 5
    LOST = 6  # the process that ran the episode died
