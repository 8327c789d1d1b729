"""Single steps of the SIMD simulator against MuJoCo's, from the same states."""

import gymnasium
import mujoco
import numpy as np
import pytest

from es_engine.rollouts.simd.agreement import RecordedSteps, random_steps, simulated_results, step_errors
from es_engine.rollouts.simd.choice import simd_fallback_reason
from es_engine.rollouts.simd.task import SimdTask
from es_native.physics import body_contacts, compiler, solver
from es_native.physics.tracing import Kind

NAMES = "Hopper Walker2d HalfCheetah Swimmer Ant Humanoid Reacher InvertedPendulum InvertedDoublePendulum".split()  # noqa: SIM905
TASKS = [*NAMES, pytest.param("HumanoidStandup", marks=pytest.mark.slow)]
SLIDES = '<joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><joint type="slide"/>'
VARIANTS = [
    ("Hopper", {"terminate_when_unhealthy": False, "healthy_reward": 3.0, "healthy_state_range": (-2, 2)}),
    ("HalfCheetah", {"exclude_current_positions_from_observation": False, "frame_skip": 2, "ctrl_cost_weight": 1}),
    ("Walker2d", {"xml_file": "hopper.xml", "forward_reward_weight": 2.0}),
    ("Ant", {"include_cfrc_ext_in_observation": False, "main_body": "aux_1", "contact_force_range": (-2, 3)}),
    ("Reacher", {"reward_dist_weight": 3.0, "reward_control_weight": 0.1}),
]


def errors_in_float64(env, count, episode_steps=100):
    """The error of each random step, against a MuJoCo whose solver runs until it has converged."""
    task = SimdTask(env, Kind.DOUBLE)
    options = env.unwrapped.model.opt
    options.solver = mujoco.mjtSolver.mjSOL_NEWTON
    options.iterations = 100
    options.tolerance = 0
    steps = random_steps(env, count, episode_steps)
    assert len(steps.results) == count
    return step_errors(simulated_results(task, steps, 4), steps.results, 1e-3)


def fraction_with_contact(env):
    """The fraction of random steps with a contact. The observation of `any_robot` ends with the contact forces."""
    observations = random_steps(env, 100, 25).results[:, :-2]
    moving_bodies = env.unwrapped.model.nbody - 1
    forces = observations[:, -6 * moving_bodies :]
    return forces.any(axis=1).mean()


def any_robot(path, **arguments):
    """Humanoid's task observes the most, and takes any model."""
    arguments = {"frame_skip": 2, "reset_noise_scale": 0.2} | arguments
    return gymnasium.make("Humanoid-v5", xml_file=path, exclude_current_positions_from_observation=False, **arguments)


@pytest.fixture
def uncached(monkeypatch):
    """For a test that changes how the code is made."""
    monkeypatch.setattr(compiler, "read_cached", lambda key: None)
    monkeypatch.setattr(compiler, "write_cached", lambda key, code: None)
    compiler.compiled.cache_clear()
    yield
    compiler.compiled.cache_clear()


@pytest.mark.parametrize("name", TASKS)
def test_float32_is_close_to_the_stock_task(name):
    env = gymnasium.make(f"{name}-v5")
    steps = random_steps(env, 800, 100)
    errors = step_errors(simulated_results(SimdTask(env), steps, compiler.this_processor().width), steps.results, 1e-6)
    assert np.median(errors) < 1e-4
    assert np.percentile(errors, 95) < 1e-2


@pytest.mark.parametrize(("name", "arguments"), [(name, {}) for name in NAMES] + VARIANTS)
def test_float64_agrees_with_a_converged_mujoco(name, arguments):
    assert errors_in_float64(gymnasium.make(f"{name}-v5", **arguments), 400).max() < 1e-9


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 30))])
def test_random_models_agree_in_float64(seed, random_model, model_file):
    env = any_robot(model_file(random_model(seed)))
    assert errors_in_float64(env, 200, 25).max() < 1e-9
    assert fraction_with_contact(env) > 0.2


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_random_models_pass_the_check_at_the_start(seed, random_model, model_file):
    assert simd_fallback_reason(any_robot(model_file(random_model(seed))), print) is None


def test_parallel_capsules_touch_at_two_points(model_file):
    capsule = '<geom type="capsule" size="0.1 {}" euler="0 90 0"/>'
    env = any_robot(
        model_file(f"""
        <mujoco>
          <worldbody>{capsule.format(0.3)}<body pos="0 0 0.19">{SLIDES}{capsule.format(0.2)}</body></worldbody>
          <actuator><motor joint="x" gear="300" ctrlrange="-1 1"/></actuator>
        </mujoco>"""),
        reset_noise_scale=0.02,
        include_qfrc_actuator_in_observation=False,
    )
    assert errors_in_float64(env, 100, 25).max() < 1e-9
    assert fraction_with_contact(env) > 0.2


def test_the_pendulum_observes_the_force_of_its_limit():
    env = gymnasium.make("InvertedDoublePendulum-v5", reset_noise_scale=1.1)
    assert errors_in_float64(env, 200, 2).max() < 1e-9
    assert random_steps(env, 200, 2).results[:, 8].any()


@pytest.mark.parametrize("name", ["HalfCheetah", "Ant"])
def test_a_step_is_the_same_after_ten_kilometres(name):
    env = gymnasium.make(f"{name}-v5")
    near = random_steps(env, 64)
    far = near._replace(coordinates=near.coordinates + 1e4 * np.eye(near.coordinates.shape[1])[0])
    task = SimdTask(env)
    np.testing.assert_allclose(simulated_results(task, far, 8), simulated_results(task, near, 8), rtol=0, atol=1e-8)


def test_a_slope_keeps_its_digits_far_from_the_origin(edited):
    env = gymnasium.make(
        "HalfCheetah-v5", xml_file=edited("half_cheetah", 'name="floor"', 'name="floor" euler="0 .2 0"')
    )
    near = random_steps(env, 64)
    shift = np.zeros(near.coordinates.shape[1])
    shift[:2] = 1000 * np.cos(0.2), -1000 * np.sin(0.2)
    far = simulated_results(SimdTask(env), near._replace(coordinates=near.coordinates + shift), 8)
    far[:, 0] -= shift[1]
    assert np.median(step_errors(far, near.results, 1e-6)) < 1e-4


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_every_width_and_every_order_gives_the_same_bits(seed, random_model, model_file):
    env = any_robot(model_file(random_model(seed)))
    task = SimdTask(env)
    steps = random_steps(env, 100, 25)
    expected = simulated_results(task, steps, 8)
    order = np.random.default_rng(0).permutation(100)
    for width in (4, 8, 16):
        shuffled = simulated_results(task, RecordedSteps(*(column[order] for column in steps)), width)
        assert shuffled.tobytes() == expected[order].tobytes()


def test_flipping_one_row_at_a_time_finds_the_same_solution(monkeypatch, uncached, edited):
    monkeypatch.setattr(solver, "BLOCK_SOLVES", 0)
    path = edited("half_cheetah", '<joint armature=".1"', '<joint frictionloss="15" armature=".1"')
    assert errors_in_float64(gymnasium.make("HalfCheetah-v5", xml_file=path), 400).max() < 1e-9


def test_a_lane_with_too_many_contacts_fails_alone(monkeypatch, uncached, model_file):
    monkeypatch.setattr(body_contacts, "MOST_ROWS", 5)
    path = model_file(f"""
        <mujoco>
          <worldbody>
            <geom size="0.1" pos="-0.1 0 0"/><geom size="0.1" pos="0.1 0 0"/><body>{SLIDES}<geom size="0.1"/></body>
          </worldbody>
          <actuator><motor joint="x" ctrlrange="-1 1"/></actuator>
        </mujoco>""")
    task = SimdTask(any_robot(path, include_qfrc_actuator_in_observation=False))
    coordinates = np.array([[0, 0, 0.1, 0, 0, 0], [0.1, 0, 0.19, 0, 0, 0]])  # on both spheres, and on one
    rewards = simulated_results(task, RecordedSteps(coordinates, np.zeros((2, 1)), np.zeros(2)), 8)[:, -2]
    assert np.isnan(rewards).tolist() == [True, False]


@pytest.mark.parametrize(
    ("triple", "name", "features", "width", "register"),
    [
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma", 8, "ymm"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+avx512f", 16, "zmm"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4, ".4s"),
    ],
)
def test_each_processor_gets_vector_code_that_calls_no_library(triple, name, features, width, register):
    from llvmlite import binding

    from es_native.physics.assembly import assembly
    from es_native.physics.program import trace_step

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    processor = compiler.Processor(triple, name, features)
    assert (processor.is_supported, processor.width) == (True, width)
    program = SimdTask(gymnasium.make("Hopper-v5")).program
    machine = binding.Target.from_triple(triple).create_target_machine(name, features)
    text = assembly(trace_step(program), width, program.rows)
    lines = machine.emit_assembly(binding.parse_assembly(text)).splitlines()
    assert sum(register in line for line in lines) > 1000
    assert [line for line in lines if line.split()[:1] in (["callq"], ["bl"])] == []


def test_an_elastic_contact_keeps_its_friction(edited):
    path = edited("hopper", 'solref=".02 1"', 'solref="-3000 0"')
    assert errors_in_float64(gymnasium.make("Hopper-v5", xml_file=path), 200).max() < 1e-9


def test_capsules_whose_axes_cross_are_pushed_across_them(model_file):
    capsule = '<geom type="capsule" size="0.1 0.3" euler="0 {} 0"/>'
    path = model_file(f"""
        <mujoco>
          <worldbody>{capsule.format(0)}<body>{SLIDES}{capsule.format(90)}</body></worldbody>
          <actuator><motor joint="x" ctrlrange="-1 1"/></actuator>
        </mujoco>""")
    env = any_robot(path, frame_skip=1, reset_noise_scale=0, include_qfrc_actuator_in_observation=False)
    assert errors_in_float64(env, 10, 1).max() < 1e-6  # forces of 10,000 N that never vary, over a std of 0.001
    assert env.unwrapped.data.qvel[1] > 0.1


def test_a_wheel_that_has_turned_for_long_still_turns_slowly():
    task = SimdTask(gymnasium.make("Reacher-v5"))
    coordinates = np.array([[turns * 2 * np.pi, 0, 0, 0, 0.01, 0, 0, 0] for turns in (0, 2000)])
    sines = simulated_results(task, RecordedSteps(coordinates, np.zeros((2, 2)), np.zeros(2)), 8)[:, 2]
    assert sines == pytest.approx(2e-4, rel=0.02)
