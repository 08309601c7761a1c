- id: scrapeplan-check
  name: scrapeplan check
  description: Finds monitors and annotations that would scrape nothing.
  language: python
  entry: scrapeplan check
  args: [--filename, .]
  # A monitor is judged together with the files that have not changed.
  pass_filenames: false
  files: \.(ya?ml|json)$
