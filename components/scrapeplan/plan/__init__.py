"""From intents to the objects that should exist. Plain data in, plain data out."""
