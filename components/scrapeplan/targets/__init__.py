"""The targets that Prometheus will have, as a pure function of an inventory.

The first half does the operator's work and turns monitors into plain scrape jobs. The second
does Prometheus's: discovery, relabelling and de-duplication. `engine.predict` joins them.
"""
