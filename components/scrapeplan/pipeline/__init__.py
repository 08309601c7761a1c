"""Runs the lower layers in order: from inputs to the plan, the prediction and the findings."""
