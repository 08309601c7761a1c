"""What Flux and Argo CD share: following their objects, and what they apply or withhold."""
