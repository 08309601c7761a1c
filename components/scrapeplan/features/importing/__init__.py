"""`scrapeplan import`: the cluster's hand-written monitors become files of a managed source."""
