"""Old jobs and Rancher's monitors, held against the plan that is to replace them."""
