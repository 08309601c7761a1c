"""Data as text for people and programs. Nothing is computed here."""
