"""What scrapeplan has to say about an object, and the catalog of checks that can say it."""
