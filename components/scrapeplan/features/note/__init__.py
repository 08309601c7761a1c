"""`scrapeplan note`: reports as one note on a GitLab merge request."""
