"""Compares old scrape jobs and Rancher's monitors with the plan that is to replace them."""
