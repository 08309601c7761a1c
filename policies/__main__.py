"""The CrossGuard pack. Each stack tunes it with the setting `scrapeplan:policies`."""

import scrapeplan

scrapeplan.serve_policies()
