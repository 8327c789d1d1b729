"""Seeded random robots, with every feature that the SIMD simulator supports."""

import itertools

import numpy as np


def random_model(seed):
    """The text of a model file."""
    return _ModelBuilder(np.random.default_rng(seed)).model()


class _ModelBuilder:
    """Writes the XML of one random model. A method that writes an element draws its attributes at random."""

    def __init__(self, rng):
        self.rng = rng
        self.motors = []
        self.joints = 0
        self.bodies = 0
        self.geoms = {}  # the link of each, by its name

    def numbers(self, low, high, count=1):
        return " ".join(map(str, self.rng.uniform(low, high, count)))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def softness(self, suffix=""):
        standard = f"{self.numbers(0.002, 0.04)} {self.numbers(0.6, 1.4)}"
        direct = f"{self.numbers(-4000, -1000)} {self.pick(0, self.numbers(-120, -40))}"
        solimp = [
            self.numbers(0, 0.9),
            self.numbers(0.8, 0.98),
            self.pick("0", "0.001", "0.03"),
            self.numbers(0.2, 0.8),
        ]
        power = self.pick(1, 2, 2, 3, 2.7)
        return f'solref{suffix}="{self.pick(standard, standard, direct)}" solimp{suffix}="{" ".join(solimp)} {power}"'

    def surface(self):
        return (
            f'{self.softness()} condim="{self.pick(1, 3)}" friction="{self.numbers(0.3, 1.5)}" '
            f'margin="{self.pick(0, 0.01)}" gap="{self.pick(0, 0, 0.004)}" priority="{self.pick(0, 0, 0, 1)}"'
        )

    def geom(self, link, near=0.0):
        pose = f'pos="{self.numbers(near - 0.1, near + 0.1, 3)}" quat="{self.numbers(-1, 1, 4)}"'
        size = f"{self.numbers(0.05, 0.1)} {self.numbers(0.05, 0.2)}"
        kind = self.pick("sphere", "capsule", "capsule")
        name = f"geom{len(self.geoms)}"
        self.geoms[name] = link
        return f'<geom name="{name}" type="{kind}" size="{size}" {pose} {self.surface()}/>'

    def pairs(self):
        """Explicit pairs: some among the geoms so far, and some with the floor."""
        movable = [(a, b) for a, b in itertools.combinations(self.geoms, 2) if self.geoms[a] != self.geoms[b]]
        among = self.rng.permutation(movable)[:3]
        on_floor = [(geom, "floor") for geom in self.rng.permutation(list(self.geoms))[:2]]
        return "".join(
            f'<pair geom1="{first}" geom2="{second}" {self.softness()} solreffriction="0.05 1" gap="0.004" '
            f'condim="{self.pick(1, 3, 3)}" friction="{self.numbers(0.3, 1.5, 2)}" margin="{self.pick(0, 0.02)}"/>'
            for first, second in [*among, *on_floor]
        )

    def motor(self, joint):
        kind = self.pick(
            "motor",
            f'position kp="{self.numbers(0.2, 1)}" kv="{self.pick(0, 0.01)}"',
            f'velocity kv="{self.numbers(0.005, 0.02)}"',
            f'general gainprm="0.8" biastype="{self.pick("none", "affine")}" biasprm="{self.numbers(-0.02, 0, 3)}"',
        )
        forces = self.pick("", 'forcerange="-0.4 0.7"')
        group = self.pick("", "", 'group="2"')
        return f'<{kind} joint="{joint}" gear="{self.numbers(-15, 15)}" ctrlrange="-1 1" {forces} {group}/>'

    def joint(self):
        kind = self.pick("hinge", "hinge", "slide")
        name = f"joint{self.joints}"
        reach = 0.3 if kind == "hinge" else 0.05
        limits = self.pick("", f'range="{-reach} {reach}"', f'range="{-reach} {reach}" margin="{self.pick(0.02, 0.4)}"')
        self.joints += 1
        self.motors += [self.motor(name) for _ in range(self.pick(1, 1, 2))]
        return (
            f'<joint name="{name}" type="{kind}" axis="{self.numbers(-1, 1, 3)}" pos="{self.numbers(-0.1, 0.1, 3)}" '
            f'{limits} {self.softness("limit")} ref="{self.numbers(-0.03, 0.03)}" '
            f'springref="{self.numbers(-0.2, 0.2)}" frictionloss="{self.pick(0, 0.3, 4)}" {self.softness("friction")} '
            f'stiffness="{self.pick(0, 20)}" damping="{self.pick(0, 1)}" armature="{self.numbers(0.01, 0.1)}" '
            f"""{self.pick("", 'actuatorfrcrange="-5 3"')}/>"""
        )

    def body(self, joints, position, children, parent_link="world"):
        """`children` has an entry for each child: the number of children that it has itself."""
        self.bodies += 1
        name = f"body{self.bodies}"
        link = name if joints else parent_link
        inside = joints + "".join(self.geom(link) for _ in range(self.pick(1, 1, 2)))
        for count in children:
            limb_joints = "".join(self.joint() for _ in range(self.pick(0, 1, 1, 2)))
            inside += self.body(limb_joints, self.numbers(-0.15, 0.15, 3), [0] * count, link)
        return f'<body name="{name}" pos="{position}" quat="{self.numbers(-1, 1, 4)}">{inside}</body>'

    def model(self):
        free = self.pick("<freejoint/>", '<joint type="free" armature="0.05" damping="0.2"/>')
        root = free if self.rng.random() < 0.6 else "".join(self.joint() for _ in range(3))
        height = 0.25 if root == free else 0.1  # a root that is not free may be unable to fall
        robot = self.body(root, f"0 0 {height}", [1, 0])
        other = self.body("<freejoint/>" if self.rng.random() < 0.5 else self.joint(), "0.15 0.1 0.35", [])
        spinner = (
            f'<body pos="3 0 1">{self.joint()}<geom type="box" size=".1 .2 .3" contype="0" conaffinity="0"/></body>'
        )
        fluid = self.pick("", f'density="{self.numbers(1, 500)}" viscosity="0.2" wind="{self.numbers(-2, 2, 3)}"')
        integrator = self.pick("Euler", "RK4") if fluid else self.pick("Euler", "RK4", "implicitfast", "implicitfast")
        pairs = self.pairs()
        return f"""
        <mujoco>
          <compiler angle="radian"/>
          <option timestep="0.004" integrator="{integrator}" gravity="{self.numbers(-1, 1, 2)} -9.81"
                  impratio="{self.pick(1, 3)}" fricmix="{self.pick("max", "geometric", "min")}"
                  solmix="{self.pick("average", "series")}" {fluid}/>
          <worldbody>
            <geom name="floor" type="plane" size="5 5 1" euler="{self.numbers(-0.3, 0.3, 3)}" {self.surface()}/>
            <body pos="0 0.4 0" euler="1.4 0 0.2">
              <geom type="plane" size="5 5 1" {self.surface()}/>{self.geom("world", 0.15)}
            </body>
            {robot}{other}{spinner}
          </worldbody>
          <contact><exclude body1="body1" body2="body3"/>{pairs}</contact>
          <actuator>{"".join(self.motors)}</actuator>
        </mujoco>"""
