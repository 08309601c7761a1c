"""The series that the predicted targets give, and which of them a selector matches."""
