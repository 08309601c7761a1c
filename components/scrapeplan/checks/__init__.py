"""The checks on a prediction, in one folder for each prefix of a check's id.

`interface.py` says how a check is written, and `examiner.py` finds and runs them all.
"""
