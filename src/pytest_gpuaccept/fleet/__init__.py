"""Tests many machines at once: one acceptance job on each node, through the site's scheduler."""
