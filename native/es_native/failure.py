"""The reasons for which an episode fails, as the kernels and the runners record them."""

import enum


class Failure(enum.IntEnum):
    """Why an episode does not count."""

    NONE = 0
    OBSERVATION = 1
    REWARD = 2
    UNSTABLE = 3
    EXCEPTION = 4
    TIMEOUT = 5
    LOST = 6
