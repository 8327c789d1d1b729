/* The quadruped's controller. It does what `observe` in quadruped.py does, and then asks the exported policy. */

#include <math.h>

#include "policy.c"

#define STRIDES_PER_SECOND 2.5f
#define STEP_SECONDS 0.02f
#define TAU 6.2831853f

/* What the robot measures, in radians, metres and seconds. The joints have the order of the model file. */
typedef struct readings {
    float angles[12], joint_speeds[12];
    float gyro[3], velocity[3]; /* along the trunk's own axes */
    float forward[3], up[3];    /* the trunk's x and z axes in the world, whose x is the way to go */
} readings;

static policy_state state;
static float phase;

void controller_start(void)
{
    policy_reset(&state);
    phase = 0.0f;
}

/* Call this once in STEP_SECONDS, and send `targets` to the servos. After a bad reading, it returns 0. */
int controller_step(const readings *now, float speed, float targets[12])
{
    float observation[POLICY_OBSERVATION_SIZE];

    for (int joint = 0; joint < 12; joint++) {
        observation[joint] = now->angles[joint];
        observation[12 + joint] = now->joint_speeds[joint];
    }
    for (int axis = 0; axis < 3; axis++) {
        observation[24 + axis] = now->gyro[axis];
        observation[27 + axis] = now->velocity[axis];
    }
    observation[30] = now->up[0];
    observation[31] = now->up[1];
    observation[32] = now->forward[1];
    observation[33] = speed;
    observation[34] = sinf(phase);
    observation[35] = cosf(phase);
    observation[36] = speed * observation[34];
    observation[37] = speed * observation[35];

    phase = fmodf(phase + TAU * STRIDES_PER_SECOND * STEP_SECONDS, TAU);
    return policy_act(&state, observation, targets) == POLICY_OK;
}
