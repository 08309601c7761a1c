"""Finds what a change touches and `diff` did not judge.

It starts from every object and field that differs, and takes away what it can account for:

    changes.py          which objects differ, and in which fields
    scrape_path.py      the role of each on the path from pod to page, or that it has none
    references.py       the Secrets and ConfigMaps on that path, and whatever makes them
    table.py            for each role, the fields that the prediction reads or that have no effect
    shown_fields.py     the fields whose values a report may show, as that table marks them
    conditions.py       the cases in which a row of the table does not hold
    programs.py         arguments, environment and mounted configuration
    permissions.py      what the service accounts on the path may no longer do
    prediction_gaps.py  fields that the prediction reads, where it reaches no answer
    unread_parts.py     files and parts of sources that were not understood
    proven_harm.py      edits whose harm the files show, which are findings and not unknown
    remainder.py        what is left, as `Unknown` records
"""
