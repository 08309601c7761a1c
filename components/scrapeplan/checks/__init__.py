"""What is wrong with an inventory's monitors, as findings. Nothing here reads or prints."""
