"""A stand-in for the scheduler and the kubelet: pods get a node, an address and a state."""
