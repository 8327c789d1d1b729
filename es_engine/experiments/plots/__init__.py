"""Pictures and tables of runs. Only `canvas` imports Matplotlib."""
