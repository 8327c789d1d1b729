"""The table of learners, under its former name."""

from es_engine.training.algorithms import LEARNERS as LEARNERS
