"""Each module here is a suite: a docstring whose first line describes it, and `run(bench: Bench) -> None`.

`bench.py` finds it by its file name. Import peers and dkmeans inside the functions that are timed.
"""
