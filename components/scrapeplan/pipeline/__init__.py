"""The one path from inputs to the plan, the prediction, the findings and the stop."""
