"""Which package registers an id that Gymnasium does not know. A package registers its ids when it is imported."""

import importlib.util
import re
from typing import NamedTuple


class _Package(NamedTuple):
    """A well-known package of environments."""

    ids: str  # a regular expression for the start of its ids
    module: str
    requirement: str  # for pip


_PACKAGES = (
    _Package(
        r"(highway|merge|roundabout|parking|intersection|racetrack|u-turn|two-way)-", "highway_env", "highway-env"
    ),
    _Package(r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    _Package(r"MiniWorld-", "miniworld", "miniworld"),
    _Package(
        r"Fetch[A-Z]|Hand(Reach|Manipulate)|(Point|Ant)Maze_|AdroitHand|FrankaKitchen",
        "gymnasium_robotics",
        "gymnasium-robotics",
    ),
    _Package(r"Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip)", "panda_gym", "panda-gym"),
    _Package(r"dm_control/", "shimmy", "'shimmy[dm-control]'"),
    _Package(r"Meta-World/", "metaworld", "metaworld"),
    _Package(r"FlappyBird-", "flappy_bird_gymnasium", "flappy-bird-gymnasium"),
)
_OLD_ATARI_ID = r"[A-Z][A-Za-z]+-v[04]"  # such as Pong-v4


def registration_advice(env_id: str) -> str:
    """What to type so that the id gets registered."""
    general = f"If a package or your own module registers it on import, write module:{env_id}"
    for package in _PACKAGES:
        if re.match(package.ids, env_id):
            install = "" if is_installed(package.module) else f"pip install {package.requirement}, and "
            return f"The package {package.module} has such ids: {install}write {package.module}:{env_id}"
    if re.fullmatch(_OLD_ATARI_ID, env_id) and not is_installed("ale_py"):
        return f"If it is an Atari game, the package ale_py has it: pip install 'es-engine[atari]'. {general}"
    return general


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
