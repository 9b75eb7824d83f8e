"""What data that are still to come may show, and what is then decided."""
