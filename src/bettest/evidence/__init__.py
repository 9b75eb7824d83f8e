"""From the moments of each arm to the likelihood of each lift."""
