"""An epidemic in a boarding school, as ordinary differential equations. It stands for any outside program.

    python simulate.py MODEL.json CASES.csv

It prints how far the model is from the cases. cases.csv has the pupils in bed on each day of an outbreak in 1978:
from "Influenza in a boarding school", British Medical Journal 1:587, as tabulated in the R package `outbreaks`.
"""

import csv
import json
import math
import sys

PUPILS = 763
STEPS_PER_DAY = 20


def slopes(state, model):
    """`state` holds the susceptible pupils, the exposed ones, and then those in each stage of the illness."""
    susceptible, exposed, *ill = state
    infections = model["infection_rate"] * susceptible * sum(ill) / PUPILS
    onsets = exposed / model["latent_days"] if model["kind"] == "SEIR" else infections
    departures = [len(ill) / model["ill_days"] * stage for stage in ill]
    arrivals = [onsets, *departures[:-1]]
    changes = [arrival - departure for arrival, departure in zip(arrivals, departures, strict=True)]
    return [-infections, infections - onsets, *changes]


def moved(state, slope, days):
    return [value + days * change for value, change in zip(state, slope, strict=True)]


def ill_by_day(model, days):
    """By the midpoint method."""
    state = [PUPILS - model["first_cases"], 0, model["first_cases"], *[0] * (model["stages"] - 1)]
    for _ in range(days):
        for _ in range(STEPS_PER_DAY):
            middle = moved(state, slopes(state, model), 0.5 / STEPS_PER_DAY)
            state = moved(state, slopes(middle, model), 1 / STEPS_PER_DAY)
        yield sum(state[2:])


def misfit(model, cases):
    """The root of the mean squared error, in pupils."""
    errors = [ill - seen for ill, seen in zip(ill_by_day(model, len(cases)), cases, strict=True)]
    return math.hypot(*errors) / math.sqrt(len(errors))


def read_cases(path):
    with open(path) as file:
        return [float(row["in_bed"]) for row in csv.DictReader(file)]


if __name__ == "__main__":
    with open(sys.argv[1]) as model_file:
        print(misfit(json.load(model_file), read_cases(sys.argv[2])))
