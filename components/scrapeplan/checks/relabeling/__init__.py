"""The `relabeling/*` checks: relabelings that cannot do what they were written for."""
