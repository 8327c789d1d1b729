"""The limit on BLAS threads, under its former name."""

from es_engine.cluster import one_thread as one_thread
