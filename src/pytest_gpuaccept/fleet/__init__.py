"""One acceptance job on each node, through the site's own scheduler."""
