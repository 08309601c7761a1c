"""Who asked for which scrape: one reader for each convention, and one record for all."""
